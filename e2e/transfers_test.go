package e2e

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/vm/vmtest"
)

func TestTransfersAreStreamed(t *testing.T) {
	t.Parallel()
	const allowance = 256 << 20 // other tests use the same processes meanwhile
	size := int64(allowance * 3 / 2)
	if vmtest.Long() {
		size = 1 << 30 // twice the sandbox's memory
	}
	cluster := stack.Shared(t)
	owner := cluster.Tenant(t)
	files := owner.Files(owner.NewSandbox(t, wire.CreateSandbox{MemoryMiB: new(512)}), "")

	slow := inBackground(func() error { return roundTripFile(t.Context(), files, "slow", 1<<20, 65*time.Second) })
	large := inBackground(func() error { return roundTripFile(t.Context(), files, "large", size, 0) })
	first, most := map[int]int{}, map[int]int{}
	for ; len(large) == 0; time.Sleep(200 * time.Millisecond) {
		for _, pid := range []int{cluster.Server.PID(), cluster.Worker.PID()} {
			kib := stack.Must(strconv.Atoi(stack.Status(pid, "RssAnon")))(t)
			first[pid], most[pid] = cmp.Or(first[pid], kib), max(most[pid], kib)
		}
	}
	if err := errors.Join(<-large, <-slow); err != nil {
		t.Fatal(err)
	}
	for pid, kib := range most {
		t.Logf("process %d went from %d to at most %d MiB", pid, first[pid]>>10, kib>>10)
		if (kib-first[pid])<<10 > allowance {
			t.Error("its memory grew with the file")
		}
	}
}

// roundTripFile uploads random bytes, taking at least the given time, and compares their download.
func roundTripFile(ctx context.Context, files client.Files, path string, size int64, least time.Duration) error {
	sent, received := sha256.New(), sha256.New()
	source := &pacedReader{rand.NewChaCha8([32]byte{}), size, 0, time.Now(), least}
	if _, err := files.Write(ctx, path, io.TeeReader(io.LimitReader(source, size), sent), 0); err != nil {
		return fmt.Errorf("upload %s: %w", path, err)
	}
	download, err := files.Open(ctx, path)
	if err != nil {
		return err
	}
	defer download.Close()
	if count, err := io.Copy(received, download); err != nil || count != size || !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		return errors.Join(fmt.Errorf("the %d bytes of %s came back as %d others", size, path, count), err)
	}
	return nil
}

// pacedReader spreads size bytes over at least a given time.
type pacedReader struct {
	source     io.Reader
	size, done int64
	start      time.Time
	least      time.Duration
}

func (r *pacedReader) Read(buffer []byte) (int, error) {
	n, err := r.source.Read(buffer)
	r.done += int64(n)
	time.Sleep(time.Until(r.start.Add(time.Duration(float64(r.least) * float64(r.done) / float64(r.size)))))
	return n, err
}
