package access

import (
	"context"

	"connectrpc.com/connect"

	"paddock/tenants"
	"paddock/vm/guestpb"
)

// WatchOptions say what a watch reports.
type WatchOptions struct {
	Recursive bool
	Entries   bool // each event describes its file
}

func (o WatchOptions) request(folder File) *guestpb.WatchRequest {
	return &guestpb.WatchRequest{Path: folder.Path, User: folder.User, Privileged: folder.Privileged, Recursive: o.Recursive, WithEntries: o.Entries}
}

// Watch streams the changes in a folder, from its return on.
func (s *Service) Watch(ctx context.Context, target Target, folder File, options WatchOptions) (*Stream[guestpb.WatchEvent], error) {
	return stream(ctx, s, folder.visit(target, "file.watch", false), options.request(folder),
		func(agent guestpb.GuestClient, ctx context.Context, request *guestpb.WatchRequest) (*connect.ServerStreamForClient[guestpb.WatchEvent], error) {
			if options.Entries {
				if err := requireVersion(ctx, agent, 2); err != nil {
					return nil, err
				}
			}
			return agent.Watch(ctx, request)
		})
}

// CreateWatcher starts a watch whose events wait in the guest, and returns its ID.
func (s *Service) CreateWatcher(ctx context.Context, target Target, folder File, options WatchOptions) (string, error) {
	watcher, err := call(ctx, s, folder.visit(target, "file.watch", false), options.request(folder), guestpb.GuestClient.CreateWatcher)
	return watcher.GetId(), err
}

// PollWatcher takes a watcher's events since the last poll.
func (s *Service) PollWatcher(ctx context.Context, target Target, watcher string) ([]*guestpb.WatchEvent, error) {
	reply, err := call(ctx, s, aboutWatcher(target, watcher), &guestpb.Watcher{Id: watcher}, guestpb.GuestClient.PollWatcher)
	return reply.GetEvents(), err
}

// RemoveWatcher ends a watcher.
func (s *Service) RemoveWatcher(ctx context.Context, target Target, watcher string) error {
	_, err := call(ctx, s, aboutWatcher(target, watcher), &guestpb.Watcher{Id: watcher}, guestpb.GuestClient.RemoveWatcher)
	return err
}

func aboutWatcher(target Target, watcher string) visit {
	return visit{Target: target, action: "file.watch", invalid: tenants.CheckText("the watcher's ID", watcher, guestpb.MaxIDBytes)}
}
