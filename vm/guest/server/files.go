package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"paddock/vm/guestpb"
)

// refusedUploadWait is how long the rest of a refused upload is read and thrown
// away. Closing at once would reset the connection before the host saw why.
const refusedUploadWait = 10 * time.Second

// Stat implements guestpb.GuestHandler.
func (s *Server) Stat(_ context.Context, req *guestpb.StatRequest) (*guestpb.Entry, error) {
	return s.files.Stat(req)
}

// List implements guestpb.GuestHandler.
func (s *Server) List(_ context.Context, req *guestpb.ListRequest) (*guestpb.ListResponse, error) {
	return s.files.List(req)
}

// MakeDir implements guestpb.GuestHandler.
func (s *Server) MakeDir(_ context.Context, req *guestpb.MakeDirRequest) (*guestpb.Entry, error) {
	return s.files.MakeDir(req)
}

// Move implements guestpb.GuestHandler.
func (s *Server) Move(_ context.Context, req *guestpb.MoveRequest) (*guestpb.Entry, error) {
	return s.files.Move(req)
}

// Remove implements guestpb.GuestHandler.
func (s *Server) Remove(_ context.Context, req *guestpb.RemoveRequest) (*guestpb.RemoveResponse, error) {
	return &guestpb.RemoveResponse{}, s.files.Remove(req)
}

// Watch implements guestpb.GuestHandler.
func (s *Server) Watch(ctx context.Context, req *guestpb.WatchRequest, stream *connect.ServerStream[guestpb.WatchEvent]) error {
	return s.files.Watch(ctx, req, stream.Send)
}

// CreateWatcher implements guestpb.GuestHandler.
func (s *Server) CreateWatcher(_ context.Context, req *guestpb.WatchRequest) (*guestpb.Watcher, error) {
	return s.files.CreateWatcher(req)
}

// PollWatcher implements guestpb.GuestHandler.
func (s *Server) PollWatcher(_ context.Context, req *guestpb.Watcher) (*guestpb.PollWatcherResponse, error) {
	events, err := s.files.PollWatcher(req.GetId())
	return &guestpb.PollWatcherResponse{Events: events}, err
}

// RemoveWatcher implements guestpb.GuestHandler.
func (s *Server) RemoveWatcher(_ context.Context, req *guestpb.Watcher) (*guestpb.RemoveWatcherResponse, error) {
	return &guestpb.RemoveWatcherResponse{}, s.files.RemoveWatcher(req.GetId())
}

// actor is who acts in a raw file call.
type actor url.Values

func (a actor) GetUser() string { return url.Values(a).Get(guestpb.UserParam) }

func (a actor) GetPrivileged() bool { return url.Values(a).Get(guestpb.PrivilegedParam) == "true" }

// transfer answers the raw file calls.
func (s *Server) transfer(w http.ResponseWriter, r *http.Request) {
	download, upload := s.download, s.upload
	if r.URL.Path == guestpb.ArchivePath {
		download, upload = s.pack, s.unpack
	}
	switch r.Method {
	case http.MethodGet:
		if err := download(w, r.URL.Query()); err != nil {
			refuse(w, err)
		}
	case http.MethodPut:
		if err := upload(w, r.URL.Query(), r.Body); err != nil {
			refuseUpload(w, r.Body, err)
		}
	default:
		refuse(w, guestpb.Invalidf("files are read with GET and written with PUT"))
	}
}

func (s *Server) download(w http.ResponseWriter, query url.Values) error {
	offset, err := strconv.ParseInt(cmp.Or(query.Get(guestpb.OffsetParam), "0"), 10, 64)
	if err != nil {
		return guestpb.Invalidf("the offset must be a number")
	}
	contents, size, err := s.files.Open(query.Get(guestpb.PathParam), actor(query))
	if err != nil {
		return err
	}
	defer contents.Close()
	if offset < 0 {
		offset = max(0, size+offset)
	}
	if offset, err = contents.Seek(min(offset, size), io.SeekStart); err != nil {
		return err
	}
	size -= offset
	w.Header().Set(guestpb.OffsetHeader, strconv.FormatInt(offset, 10))
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	// If this falls short, net/http closes the connection and the host sees the cut.
	_, _ = io.CopyN(w, contents, size)
	return nil
}

func (s *Server) upload(w http.ResponseWriter, query url.Values, body io.Reader) error {
	mode, err := strconv.ParseUint(cmp.Or(query.Get(guestpb.ModeParam), "0"), 8, 32)
	if err != nil {
		return guestpb.Invalidf("the mode must be an octal number")
	}
	entry, err := s.files.Write(query.Get(guestpb.PathParam), actor(query), uint32(mode), query[guestpb.AttributeParam], body)
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, entry)
}

func refuseUpload(w http.ResponseWriter, body io.Reader, err error) {
	// Each of these fails only if the host has gone, and then nobody is left to tell.
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	refuse(w, err)
	_ = control.Flush()
	_ = control.SetReadDeadline(time.Now().Add(refusedUploadWait))
	_, _ = io.Copy(io.Discard, body)
}

func refuse(w http.ResponseWriter, err error) {
	_ = reply(w, http.StatusBadRequest, fileError(err)) // a FileError always encodes
}

func fileError(err error) *guestpb.FileError {
	failure, ok := errors.AsType[*connect.Error](err)
	if !ok {
		failure = connect.NewError(connect.CodeInternal, err)
	}
	return &guestpb.FileError{
		Code:    uint32(failure.Code()),
		Message: guestpb.Text(failure.Message()),
		Cause:   guestpb.CauseOf(failure),
	}
}

func reply(w http.ResponseWriter, status int, message proto.Message) error {
	body, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/proto")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the host has gone
	return nil
}
