package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/fleet/snapshots/bucket/buckettest"
	"paddock/fleet/workerpb"
	"paddock/vm"
	"paddock/vm/vmtest"
	"paddock/vm/volume"
)

const (
	s3Transfers    = 3
	s3RoomForVMs   = 20
	s3DiskFloorMiB = 2048
)

// s3Cluster keeps its snapshots in SeaweedFS, behind a proxy, and has a small volume.
type s3Cluster struct {
	*stack.Cluster
	proxy *bucketProxy
}

func TestSnapshotsInS3UnderFaults(t *testing.T) {
	// SeaweedFS mostly waits while it starts, so it does that during the tests that are not parallel.
	s3URL := make(chan string, 1)
	go func() {
		defer close(s3URL)
		s3URL <- buckettest.S3(t)
	}()
	t.Parallel()
	direct, started := <-s3URL
	if !started {
		t.SkipNow() // S3 has said why, and a failure stays one
	}
	c := s3Cluster{proxy: newBucketProxy(t, direct)}
	c.Cluster = stack.NewCluster(t, stack.Options{
		ServerArgs: []string{"--bucket-url", c.proxy.bucketURL},
		WorkerArgs: []string{
			"--pool", "0", "--transfers", strconv.Itoa(s3Transfers), "--volume-gib", "8", "--disk-floor-mib", strconv.Itoa(s3DiskFloorMiB),
			"--memory-mib", strconv.Itoa(s3RoomForVMs * (workerpb.BaseSize.MemoryMiB + vm.OverheadMiB)),
		},
	})
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"only changes are sent, and a cached wake reads nothing", c.testTraffic},
		{"the bucket is down or full", c.testBrokenBucket},
		{"a delete ends a transfer", c.testDeleteDuringTransfer},
		{"the worker is killed at each step of a suspend", c.testKillDuringSuspend},
		{"the worker refuses old calls", c.testSequenceRule},
		{"twenty suspends share a slow bucket", c.testTwentySuspends},
		{"guests fill the volume", c.testFullVolume},
		{"the whole cache is wiped", c.testWipedCache},
	} {
		t.Run(test.name, test.run)
		c.AwaitSettled(t)
	}
}

func (c s3Cluster) testTraffic(t *testing.T) {
	w := newWitness(t, c.Cluster, wire.CreateSandbox{})
	c.proxy.inject(t, nil)
	w.suspend(t)
	w.wake(t)
	const written = 16 << 20
	w.tenant.Sh(t, w.id, fmt.Sprintf("head -c %d /dev/urandom > random", written))
	if uploaded := w.suspend(t); uploaded < written || uploaded > 3*written {
		t.Errorf("after %d new bytes a suspend sent %d", written, uploaded)
	}
	w.wake(t)
	if seen := c.proxy.traffic(); seen.reads > 0 || seen.writes == 0 {
		t.Errorf("suspends and wakes on one node made the requests %+v", seen)
	}
}

func (c s3Cluster) testWipedCache(t *testing.T) {
	w := newWitness(t, c.Cluster, wire.CreateSandbox{})
	w.suspend(t)
	// It is moved away first, since the worker starts to fill the folder again at once.
	cache := filepath.Join(c.WorkerData, "volume", "cache")
	expectNoError(t, os.Rename(cache, cache+"-wiped"))
	expectNoError(t, os.RemoveAll(cache+"-wiped"))
	c.proxy.inject(t, nil)
	w.wake(t)
	if c.proxy.traffic().reads == 0 {
		t.Error("a wake with no cache read nothing")
	}
}

func (c s3Cluster) testBrokenBucket(t *testing.T) {
	running, asleep := newWitness(t, c.Cluster, wire.CreateSandbox{}), newWitness(t, c.Cluster, wire.CreateSandbox{})
	asleep.suspend(t)
	asleep.uncache(t)
	expectRunsOn := func(suspend wire.Operation, code string) {
		t.Helper()
		_, err := running.tenant.Wait(t.Context(), suspend.ID)
		expectCode(t, err, code)
		running.expectHistoryEnds(t, "running (create)")
		expectClockIsRight(t, running)
		running.expectWhole(t)
	}
	c.proxy.inject(t, bucketIsDown)
	suspend := running.begin(t, "suspend", "")
	asleep.expectWakeFails(t, "storage_unavailable", "unavailable")
	expectRunsOn(suspend, "storage_unavailable")

	c.proxy.inject(t, bucketIsFull)
	expectRunsOn(running.begin(t, "suspend", ""), "storage_full")
	asleep.wake(t)

	c.proxy.inject(t, nil)
	running.live(t)
	running.suspend(t)
	running.uncache(t)
	running.wake(t)
}

func (c s3Cluster) testDeleteDuringTransfer(t *testing.T) {
	w := newWitness(t, c.Cluster, wire.CreateSandbox{})
	asleep := w.fork(t, 1)[0]
	asleep.suspend(t)
	asleep.uncache(t)
	for verb, victim := range map[string]*witness{"suspend": w, "wake": asleep} {
		held := c.proxy.hold(t, "packs")
		op := victim.begin(t, verb, "")
		held()
		stack.Must(w.tenant.Delete(t.Context(), victim.id))(t)
		_, err := w.tenant.Wait(t.Context(), op.ID)
		expectCode(t, err, "preempted")
	}
}

func (c s3Cluster) testTwentySuspends(t *testing.T) {
	vmtest.OnlyLong(t)
	parent := newWitness(t, c.Cluster, wire.CreateSandbox{})
	_, err := parent.tenant.Fork(t.Context(), parent.id, wire.Fork{Count: new(s3RoomForVMs)})
	expectCode(t, err, "no_capacity")
	if all := stack.All(t, parent.tenant.Sandboxes(t.Context(), client.SandboxFilter{})); len(all) != 1 {
		t.Fatalf("a fork with room for all but one left %d sandboxes", len(all))
	}
	all := append(parent.fork(t, s3RoomForVMs-1), parent)

	c.proxy.inject(t, bucketIsSlow)
	var suspends []wire.Operation
	for _, w := range all {
		suspends = append(suspends, w.begin(t, "suspend", ""))
	}
	for i, w := range all {
		stack.Must(w.tenant.Wait(t.Context(), suspends[i].ID))(t)
		w.expectState(t, wire.Suspended)
	}
	if seen := c.proxy.traffic(); seen.mostAtOnce < 2 || seen.mostAtOnce > s3Transfers {
		t.Errorf("with --transfers %d the worker made the requests %+v", s3Transfers, seen)
	}
	parent.uncache(t)
	all[0].wake(t)
	parent.wake(t)
}

func (c s3Cluster) testFullVolume(t *testing.T) {
	neighbour := newWitness(t, c.Cluster, wire.CreateSandbox{})
	fillers := neighbour.fork(t, 2)
	c.leaveFree(t, s3DiskFloorMiB/2+128)
	for _, filler := range fillers {
		stack.Must(filler.tenant.Start(t.Context(), filler.id, wire.StartProcess{Command: "dd if=/dev/zero of=fill bs=1M oflag=direct"}))(t)
	}
	for _, filler := range fillers {
		filler.tenant.AwaitState(t, filler.id, wire.Paused)
		filler.expectHistoryEnds(t, "paused (host_disk_full)")
	}
	_, err := neighbour.tenant.Create(t.Context(), wire.CreateSandbox{})
	expectCode(t, err, "host_disk_full")

	neighbour.tenant.Sh(t, neighbour.id, "dd if=/dev/urandom of=mine bs=1M count=2 conv=fsync")
	neighbour.live(t)
	neighbour.suspend(t)
	neighbour.expectHistoryEnds(t, "running (create), suspended (suspend)")

	expectNoError(t, os.Remove(c.ballast()))
	stack.Eventually(t, "the worker has room again", func() error {
		_, err := neighbour.tenant.Wake(t.Context(), neighbour.id, wire.Wake{})
		if err != nil {
			expectCode(t, err, "host_disk_full")
		}
		return err
	})
	neighbour.expectWhole(t)
	fillers[0].wake(t)
}

func (c s3Cluster) ballast() string { return filepath.Join(c.WorkerData, "volume", "ballast") }

// leaveFree takes up the rest of the volume, which spares guests the writing of gigabytes.
func (c s3Cluster) leaveFree(t *testing.T, mib int64) {
	t.Helper()
	stack.Eventually(t, "earlier snapshots have left the cache", func() error {
		for _, entry := range stack.Must(filepath.Glob(filepath.Join(c.WorkerData, "volume/cache/*/[^.]*")))(t) {
			snapshot, _, _ := strings.Cut(filepath.Base(entry), ".")
			if c.Count(t, "SELECT count(*) FROM base_snapshots WHERE snapshot_id = $1", snapshot) == 0 {
				return errors.New(entry + " is left")
			}
		}
		return nil
	})
	dir := filepath.Dir(c.ballast())
	if !stack.Mounted(t, dir) {
		vmtest.Missing(t, "the temporary folder can reflink, so the worker has no small image to fill")
	}
	disk := stack.Must(volume.Open(t.Context(), dir, volume.Options{}))(t) // the worker's, which stays mounted
	file := stack.Must(os.Create(c.ballast()))(t)
	defer file.Close()
	t.Cleanup(func() { expectNoError(t, os.RemoveAll(c.ballast())) })
	// By halves, since btrfs takes room for itself on the way.
	for size := int64(0); ; {
		expectNoError(t, unix.Syncfs(int(file.Fd())))
		more := (stack.Must(disk.Free())(t) - mib<<20) / 2
		if more < 8<<20 {
			return
		}
		expectNoError(t, unix.Fallocate(int(file.Fd()), 0, size, more))
		size += more
	}
}
