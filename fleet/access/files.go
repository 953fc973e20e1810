package access

import (
	"cmp"
	"context"
	"io"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// MaxStall is how long a transfer may make no progress. It has no other limit of time.
const MaxStall = 5 * time.Minute

// File names a file, and the user whose permissions apply.
type File struct {
	Path, User string
	// Privileged lifts the user's file permissions. What is made is still that user's.
	Privileged bool
}

func (f File) visit(target Target, action string, audited bool) visit {
	return visit{Target: target, action: action, audited: audited, invalid: cmp.Or(checkPath("path", f.Path), checkUser(f.User))}
}

func checkPath(field, path string) error {
	if path == "" {
		return fault.Invalidf("%s is empty", field)
	}
	return tenants.CheckText(field, path, guestpb.MaxPathBytes)
}

// Download is a file from Offset to its end. It yields exactly Size bytes, or fails. Close it.
type Download = guestclient.Tail

// Read streams a file.
func (s *Service) Read(ctx context.Context, target Target, file File) (Download, error) {
	return s.ReadFrom(ctx, target, file, 0)
}

// ReadFrom streams a file from an offset, which if negative counts from the end.
// An old agent starts at 0 regardless.
func (s *Service) ReadFrom(ctx context.Context, target Target, file File, offset int64) (Download, error) {
	return enter(ctx, s, file.visit(target, "file.download", true), func(ctx context.Context, agent *guestclient.Client, _ string) (Download, error) {
		ctx, watch := watchProgress(ctx)
		tail, err := agent.ReadFrom(ctx, guestclient.File(file), offset)
		if err != nil {
			watch.Close()
			return Download{}, err
		}
		watch.source, tail.ReadCloser = tail.ReadCloser, watch
		return tail, nil
	})
}

// Write makes or replaces a file, whole or not at all. A mode of 0 is the default.
func (s *Service) Write(ctx context.Context, target Target, file File, mode uint32, body io.Reader) (*guestpb.Entry, error) {
	return s.WriteWith(ctx, target, file, mode, nil, body)
}

// WriteWith is Write with extended attributes, whose names start with "user.".
func (s *Service) WriteWith(ctx context.Context, target Target, file File, mode uint32, attributes map[string]string, body io.Reader) (*guestpb.Entry, error) {
	v := file.visit(target, "file.write", true)
	size := 0
	for name, value := range attributes {
		size += len(name) + len(value)
	}
	if size > guestpb.MaxAttributeBytes {
		v.invalid = fault.Invalidf("a file's metadata can be at most %d bytes", guestpb.MaxAttributeBytes)
	}
	return upload(ctx, s, v, body, func(ctx context.Context, agent *guestclient.Client, body io.Reader) (*guestpb.Entry, error) {
		if len(attributes) > 0 {
			if err := requireVersion(ctx, agent, 2); err != nil {
				return nil, err
			}
		}
		return agent.WriteWith(ctx, guestclient.File(file), mode, attributes, body)
	})
}

func upload(ctx context.Context, s *Service, v visit, body io.Reader,
	send func(context.Context, *guestclient.Client, io.Reader) (*guestpb.Entry, error),
) (*guestpb.Entry, error) {
	return enter(ctx, s, v, func(ctx context.Context, agent *guestclient.Client, _ string) (*guestpb.Entry, error) {
		ctx, watch := watchProgress(ctx)
		defer watch.Close()
		watch.source = io.NopCloser(body)
		return send(ctx, agent, struct{ io.Reader }{watch}) // not to be closed before the reply
	})
}

// requireVersion comes before a request with a field that an older agent would ignore.
func requireVersion(ctx context.Context, agent guestpb.GuestClient, version uint32) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, err := agent.Status(ctx, &guestpb.StatusRequest{})
	if err == nil && status.GetVersion() < version {
		return errOldAgent()
	}
	return err
}

// progress is a reader that cancels its transfer after MaxStall without a read.
type progress struct {
	source io.ReadCloser
	timer  *time.Timer
	cancel context.CancelFunc
}

func watchProgress(ctx context.Context) (context.Context, *progress) {
	ctx, cancel := context.WithCancel(ctx)
	return ctx, &progress{timer: time.AfterFunc(MaxStall, cancel), cancel: cancel}
}

func (p *progress) Read(buffer []byte) (int, error) {
	p.timer.Reset(MaxStall)
	return p.source.Read(buffer)
}

func (p *progress) Close() error {
	p.timer.Stop()
	defer p.cancel()
	if p.source == nil {
		return nil
	}
	return p.source.Close()
}

// Stat describes a file, without following a final symbolic link.
func (s *Service) Stat(ctx context.Context, target Target, file File) (*guestpb.Entry, error) {
	return call(ctx, s, file.visit(target, "file.stat", false), &guestpb.StatRequest{Path: file.Path, User: file.User, Privileged: file.Privileged}, guestpb.GuestClient.Stat)
}

// List returns a page of a folder, in order of name.
func (s *Service) List(ctx context.Context, target Target, folder File, page tenants.PageRequest) (*guestpb.ListResponse, error) {
	v := folder.visit(target, "file.list", false)
	size, err := tenants.PageSize(page.Limit)
	v.invalid = cmp.Or(v.invalid, err, tenants.CheckText("cursor", page.Cursor, guestpb.MaxPathBytes))
	return call(ctx, s, v, &guestpb.ListRequest{Path: folder.Path, User: folder.User, Privileged: folder.Privileged, Limit: uint32(size), Cursor: page.Cursor}, guestpb.GuestClient.List)
}

// MakeDir makes a folder and its parents.
func (s *Service) MakeDir(ctx context.Context, target Target, folder File) (*guestpb.Entry, error) {
	return call(ctx, s, folder.visit(target, "file.mkdir", true), &guestpb.MakeDirRequest{Path: folder.Path, User: folder.User, Privileged: folder.Privileged}, guestpb.GuestClient.MakeDir)
}

// Move renames a file or folder.
func (s *Service) Move(ctx context.Context, target Target, from File, to string) (*guestpb.Entry, error) {
	v := from.visit(target, "file.move", true)
	v.invalid = cmp.Or(v.invalid, checkPath("to", to))
	return call(ctx, s, v, &guestpb.MoveRequest{Source: from.Path, Destination: to, User: from.User, Privileged: from.Privileged}, guestpb.GuestClient.Move)
}

// Remove deletes a file or an empty folder, or with recursive any folder.
func (s *Service) Remove(ctx context.Context, target Target, file File, recursive bool) error {
	request := &guestpb.RemoveRequest{Path: file.Path, User: file.User, Privileged: file.Privileged, Recursive: recursive}
	_, err := call(ctx, s, file.visit(target, "file.remove", true), request, guestpb.GuestClient.Remove)
	return err
}
