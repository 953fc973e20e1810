package server_test

import (
	"context"
	"slices"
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
