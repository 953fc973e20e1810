package drivers

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"paddock/vm/firecracker"
	"paddock/vm/firecracker/release/releasetest"
)

func TestAShelfKeepsAVMMUntilNothingHasNeededItForLong(t *testing.T) {
	dir, now := filepath.Join(t.TempDir(), "vmm"), time.Now()
	// A stand-in's snapshot format is its version. Each is uninstalled once its worker has started.
	start := func(version string, want ...string) *Shelf {
		t.Helper()
		installed := releasetest.Binaries(t, t.TempDir(), version)
		defer os.RemoveAll(installed)
		driver, err := firecracker.New(firecracker.Options{Dir: installed})
		if err != nil {
			t.Fatal(err)
		}
		shelf, err := OpenShelf(t.Context(), dir, driver, Options{})
		var got []string
		for _, older := range shelf.Older {
			got = append(got, older.Compat().Version)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("beside %s the shelf has %q (%v), want %q", version, got, err, want)
		}
		return shelf
	}
	review := func(shelf *Shelf, after time.Duration, needed ...string) {
		t.Helper()
		if err := shelf.Review(needed, now.Add(after)); err != nil {
			t.Fatal(err)
		}
	}
	start("1.16.1")
	start("1.17.0", "1.16.1")
	shelf := start("1.18.0", "1.16.1", "1.17.0")
	oldest := shelf.Keys()[0]
	review(shelf, 0)
	review(shelf, SpareTime/2, oldest)
	shelf = start("1.18.0", "1.16.1", "1.17.0")
	review(shelf, SpareTime+time.Hour)
	start("1.18.0", "1.16.1")
	start("1.16.1", "1.18.0") // a downgrade
}
