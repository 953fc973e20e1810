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

// changesOf returns what an event is to the SDKs. They have no event for an overflow, so that is a failure.
// The agent uploads by a rename, and they expect what a write in place does: a new file is
// made, given its mode and written, and an old one is only written.
func changesOf(event *guestpb.WatchEvent) (changes []*change, err error) {
	kinds := []guestpb.WatchEventType{event.GetType()}
	created := event.GetType() == guestpb.WatchEventType_WATCH_EVENT_TYPE_CREATE
	switch {
	case event.GetType() == guestpb.WatchEventType_WATCH_EVENT_TYPE_OVERFLOW:
		return nil, fault.New(fault.Conflict, codeEventsLost, "the folder changed faster than its events were read, and some are lost; list it again")
	case created && event.GetUpload() == guestpb.Upload_UPLOAD_REPLACEMENT:
		return nil, nil
	case created && event.GetUpload() == guestpb.Upload_UPLOAD_NEW:
		kinds = append(kinds, guestpb.WatchEventType_WATCH_EVENT_TYPE_CHMOD)
	}
	for _, kind := range kinds {
		if name, ok := changeTypes[kind]; ok {
			changes = append(changes, &change{cmp.Or(event.GetName(), "."), name, entryOf(event.GetEntry())})
		}
	}
	return changes, nil
}

func (f *front) watch(ctx context.Context, e *exchange, in *watchRequest, send func(watchMessage) error) error {
	events, err := f.Access.Watch(ctx, e.target, in.orHere(e), in.options())
	if err != nil {
		return err
	}
	defer events.Close()
	if err := send(watchMessage{Start: &empty{}}); err != nil {
		return err
	}
	for {
		event, err := events.Next()
		switch {
		case err == io.EOF: //nolint:errorlint // the fault for a broken stream can wrap it
			return nil
		case fault.Is(err, fault.Guest):
			return cmp.Or(f.Access.CheckRunning(ctx, e.target), err)
		case err != nil:
			return err
		}
		changes, err := changesOf(event)
		for i := 0; err == nil && i < len(changes); i++ {
			err = send(watchMessage{Change: changes[i]})
		}
		if err != nil {
			return err
		}
	}
}

type watcher struct {
	ID string `json:"watcherId"`
}

func (f *front) createWatcher(ctx context.Context, e *exchange, in *watchRequest) (created watcher, err error) {
	created.ID, err = f.Access.CreateWatcher(ctx, e.target, in.orHere(e), in.options())
	return created, err
}

type polled struct {
	Events []*change `json:"events,omitempty"`
}

func (f *front) pollWatcher(ctx context.Context, e *exchange, in *watcher) (all polled, err error) {
	events, err := f.Access.PollWatcher(ctx, e.target, in.ID)
	for _, event := range events {
		changes, err := changesOf(event)
		if err != nil {
			return polled{}, err
		}
		all.Events = append(all.Events, changes...)
	}
	return all, err
}

func (f *front) removeWatcher(ctx context.Context, e *exchange, in *watcher) (empty, error) {
	return empty{}, f.Access.RemoveWatcher(ctx, e.target, in.ID)
}
