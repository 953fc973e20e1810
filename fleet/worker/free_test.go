package worker

import (
	"os"
	"path/filepath"
	"testing"

	"paddock/vm/vmtest"
	"paddock/vm/volume"
)

func TestFreeSpaceCountsWhatIsStillInThePageCache(t *testing.T) {
	vmtest.Need(t, "mkfs.btrfs")
	// Small, so that the space under a sparse image is not what limits it.
	disk, err := volume.Open(t.Context(), filepath.Join(t.TempDir(), "volume"), volume.Options{AllowImage: true, ImageGiB: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer disk.Close()
	w := &Worker{config: Config{Volume: disk}, disk: diskWatch{counters: btrfsCounters(disk.Path())}}
	before, err := w.freeSpace()
	if err != nil {
		t.Fatal(err)
	}
	const written = 64 << 20
	if err := os.WriteFile(filepath.Join(disk.Path(), "file"), make([]byte, written), 0o600); err != nil {
		t.Fatal(err)
	}
	if after, err := w.freeSpace(); err != nil || before-after < written*3/4 {
		t.Errorf("writing %d bytes took %d of the free space (%v)", written, before-after, err)
	}
}
