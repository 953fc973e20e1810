package envd

import (
	"cmp"
	"context"
	"io"

	"paddock/fleet/access"
	"paddock/tenants/fault"
	"paddock/vm/guestpb"
)

type watchRequest struct {
	atPath
	Recursive bool `json:"recursive"`
	Entries   bool `json:"includeEntry"`
	// NetworkMounts lifts a refusal that the agent never makes.
	NetworkMounts bool `json:"allowNetworkMounts"`
}

func (w watchRequest) options() access.WatchOptions {
	return access.WatchOptions{Recursive: w.Recursive, Entries: w.Entries}
}

type watchMessage struct {
	Start     *empty  `json:"start,omitempty"`
	Change    *change `json:"filesystem,omitempty"`
	Keepalive *empty  `json:"keepalive,omitempty"`
}

type change struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

var changeTypes = map[guestpb.WatchEventType]string{
	guestpb.WatchEventType_WATCH_EVENT_TYPE_CREATE: "EVENT_TYPE_CREATE",
	guestpb.WatchEventType_WATCH_EVENT_TYPE_WRITE:  "EVENT_TYPE_WRITE",
	guestpb.WatchEventType_WATCH_EVENT_TYPE_REMOVE: "EVENT_TYPE_REMOVE",
	guestpb.WatchEventType_WATCH_EVENT_TYPE_RENAME: "EVENT_TYPE_RENAME",
	guestpb.WatchEventType_WATCH_EVENT_TYPE_CHMOD:  "EVENT_TYPE_CHMOD",
}

// changeOf returns nil for an event that is no change. The SDKs have no event for an overflow, so that is a failure.
func changeOf(event *guestpb.WatchEvent) (*change, error) {
	if event.GetType() == guestpb.WatchEventType_WATCH_EVENT_TYPE_OVERFLOW {
		return nil, fault.New(fault.Conflict, codeEventsLost, "the folder changed faster than its events were read, and some are lost; list it again")
	}
	if kind, ok := changeTypes[event.GetType()]; ok {
		return &change{cmp.Or(event.GetName(), "."), kind, entryOf(event.GetEntry())}, nil
	}
	return nil, nil
}

func (f *front) watch(ctx context.Context, e *exchange, in *watchRequest, send func(watchMessage) error) error {
	events, err := f.Access.Watch(ctx, e.target, in.orHere(e), in.options())
	if err != nil {
		return err
	}
	defer events.Close()
	for err = send(watchMessage{Start: &empty{}}); err == nil; {
		var event *guestpb.WatchEvent
		if event, err = events.Next(); err == io.EOF {
			return nil
		} else if fault.Is(err, fault.Guest) {
			return cmp.Or(f.Access.CheckRunning(ctx, e.target), err)
		} else if err != nil {
			return err
		}
		var changed *change
		if changed, err = changeOf(event); changed != nil {
			err = send(watchMessage{Change: changed})
		}
	}
	return err
}

type watcher struct {
	ID string `json:"watcherId"`
}

func (f *front) createWatcher(ctx context.Context, e *exchange, in *watchRequest) (created watcher, err error) {
	created.ID, err = f.Access.CreateWatcher(ctx, e.target, in.orHere(e), in.options())
	return created, err
}

type changes struct {
	Events []*change `json:"events,omitempty"`
}

func (f *front) pollWatcher(ctx context.Context, e *exchange, in *watcher) (all changes, err error) {
	events, err := f.Access.PollWatcher(ctx, e.target, in.ID)
	for _, event := range events {
		if changed, err := changeOf(event); err != nil {
			return changes{}, err
		} else if changed != nil {
			all.Events = append(all.Events, changed)
		}
	}
	return all, err
}

func (f *front) removeWatcher(ctx context.Context, e *exchange, in *watcher) (empty, error) {
	return empty{}, f.Access.RemoveWatcher(ctx, e.target, in.ID)
}
