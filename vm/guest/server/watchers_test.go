package server_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"paddock/vm/guest/files"
	"paddock/vm/guestpb"
)

func TestAWatcherThatIsNotPolledOverflowsAndGoesOn(t *testing.T) {
	f := start(t)
	watcher, err := f.CreateWatcher(f.Ctx, &guestpb.WatchRequest{Path: "."})
	f.Must(err)
	t.Cleanup(func() { _, _ = f.RemoveWatcher(context.Background(), watcher) })
	until := func(what, script string, matches func(*guestpb.WatchEvent) bool) {
		f.Eventually(what, func() bool {
			f.Shell(script)
			reply, err := f.PollWatcher(f.Ctx, watcher)
			f.Must(err)
			return slices.ContainsFunc(reply.GetEvents(), matches)
		})
	}
	until("it overflows", `for name in $(seq -f %0200g 1000); do : >$name; done; rm 0*`,
		func(e *guestpb.WatchEvent) bool {
			return e.GetType() == guestpb.WatchEventType_WATCH_EVENT_TYPE_OVERFLOW
		})
	until("a later change comes", "touch later", func(e *guestpb.WatchEvent) bool { return e.GetName() == "later" })
}

func TestWatchersCountAsWatches(t *testing.T) {
	f := start(t)
	request := &guestpb.WatchRequest{Path: "."}
	var watchers []*guestpb.Watcher
	for range files.MaxWatches {
		watcher, err := f.CreateWatcher(f.Ctx, request)
		f.Must(err)
		watchers = append(watchers, watcher)
	}
	_, err := f.CreateWatcher(f.Ctx, request)
	f.Refused(err, guestpb.Cause_CAUSE_TOO_MANY_WATCHES)
	for _, watcher := range watchers {
		_, err = f.RemoveWatcher(f.Ctx, watcher)
		f.Must(err)
	}
	_, err = f.PollWatcher(f.Ctx, watchers[0])
	f.Refused(err, guestpb.Cause_CAUSE_NO_SUCH_WATCHER)
	f.StartWatch(".", false)
}

func TestAPollHasEveryChangeMadeBeforeIt(t *testing.T) {
	f := start(t)
	watcher, err := f.CreateWatcher(f.Ctx, &guestpb.WatchRequest{Path: ".", Recursive: true, WithEntries: true})
	f.Must(err)
	t.Cleanup(func() { _, _ = f.RemoveWatcher(context.Background(), watcher) })
	const rounds, each = 100, 10
	for round := range rounds {
		for i := range each {
			f.Must(os.Mkdir(filepath.Join(f.host.Home, strconv.Itoa(round*each+i)), 0o755))
		}
		reply, err := f.PollWatcher(f.Ctx, watcher)
		f.Must(err)
		if got := len(reply.GetEvents()); got != each {
			t.Fatalf("poll %d had %d events, want %d", round, got, each)
		}
	}
}
