package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

// Limits on watching.
const (
	MaxWatches        = 32
	MaxWatchedFolders = 2048 // in one recursive watch
)

var watchEventTypes = []struct {
	op   fsnotify.Op
	kind guestpb.WatchEventType
}{
	{fsnotify.Create, guestpb.WatchEventType_WATCH_EVENT_TYPE_CREATE},
	{fsnotify.Write, guestpb.WatchEventType_WATCH_EVENT_TYPE_WRITE},
	{fsnotify.Chmod, guestpb.WatchEventType_WATCH_EVENT_TYPE_CHMOD},
	{fsnotify.Rename, guestpb.WatchEventType_WATCH_EVENT_TYPE_RENAME},
	{fsnotify.Remove, guestpb.WatchEventType_WATCH_EVENT_TYPE_REMOVE},
}

// watch is one call to Watch.
type watch struct {
	target
	recursive bool
	entries   bool
	send      func(*guestpb.WatchEvent) error
	notifier  *fsnotify.Watcher
	barrier   *barrier // only if the watch is polled
	folders   map[string]struct{}
	uploaded  guestpb.Upload // the last event moved an upload's temporary file
}

// Watch sends the changes in a folder, until ctx ends, send fails or the folder
// is removed or moved. A slow send makes the kernel's queue overflow, which is reported.
func (s *Service) Watch(ctx context.Context, req *guestpb.WatchRequest, send func(*guestpb.WatchEvent) error) error {
	return s.watch(ctx, req, nil, send)
}

func (s *Service) watch(ctx context.Context, req *guestpb.WatchRequest, b *barrier, send func(*guestpb.WatchEvent) error) error {
	t, err := s.target(req.GetPath(), req)
	if err != nil {
		return err
	}
	if s.watches.Load() >= MaxWatches {
		s.watchers.dropAbandoned()
	}
	defer s.watches.Add(-1)
	if s.watches.Add(1) > MaxWatches {
		return guestpb.Errorf(guestpb.Cause_CAUSE_TOO_MANY_WATCHES, "the sandbox already has %d watches", MaxWatches)
	}
	notifier, err := fsnotify.NewWatcher()
	if err != nil {
		return explain(err, "watch", t.path)
	}
	defer notifier.Close()
	if b != nil {
		if err := notifier.Add(b.path); err != nil {
			return explain(err, "watch", t.path)
		}
	}
	w := &watch{target: t, recursive: req.GetRecursive(), entries: req.GetWithEntries(), send: send, notifier: notifier, barrier: b, folders: map[string]struct{}{}}
	if err := t.act("watch", func() error { return w.add(t.path, false) }); err != nil {
		return err
	}
	if err := w.report(guestpb.WatchEventType_WATCH_EVENT_TYPE_STARTED, t.path); err != nil {
		return err
	}
	return w.run(ctx)
}

func (w *watch) run(ctx context.Context) (err error) {
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(guestpb.KeepaliveInterval):
			err = w.send(&guestpb.WatchEvent{Type: guestpb.WatchEventType_WATCH_EVENT_TYPE_KEEPALIVE})
		case problem := <-w.notifier.Errors:
			if errors.Is(problem, fsnotify.ErrEventOverflow) {
				err = w.recoverFromOverflow()
				w.barrier.reach() // its event may be among the lost
			}
		case event := <-w.notifier.Events:
			if w.barrier != nil && event.Name == w.barrier.path {
				w.barrier.reach()
			} else if err = w.handle(event); event.Name == w.path && event.Has(fsnotify.Remove|fsnotify.Rename) {
				return err
			}
		}
	}
	return err
}

// recoverFromOverflow looks for folders whose creation was missed.
func (w *watch) recoverFromOverflow() error {
	w.forget(w.path, false)
	if err := w.act("watch", func() error { return w.add(w.path, false) }); err != nil {
		return err
	}
	return w.report(guestpb.WatchEventType_WATCH_EVENT_TYPE_OVERFLOW, w.path)
}

func (w *watch) handle(event fsnotify.Event) error {
	path := filepath.Clean(event.Name)
	// An upload shows as a create and a write of the file that it becomes.
	var upload guestpb.Upload
	if event.Has(fsnotify.Create) {
		upload = w.uploaded
	}
	if w.uploaded = finishedUpload(event); isUpload(path) {
		return nil
	}
	if upload != guestpb.Upload_UPLOAD_UNSPECIFIED {
		event.Op |= fsnotify.Write
	}
	for _, t := range watchEventTypes {
		if event.Has(t.op) {
			if err := w.reportAsUser(&guestpb.WatchEvent{Type: t.kind, Upload: upload}, path); err != nil {
				return err
			}
		}
	}
	if _, watched := w.folders[path]; watched && event.Has(fsnotify.Remove|fsnotify.Rename) {
		w.forget(path, true)
	}
	var stat unix.Stat_t
	if w.recursive && event.Has(fsnotify.Create) && unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return w.act("watch", func() error { return w.addBelow(path, true) })
	}
	return nil
}

func isUpload(path string) bool { return strings.HasPrefix(filepath.Base(path), tempPrefix) }

func finishedUpload(event fsnotify.Event) guestpb.Upload {
	switch {
	case !isUpload(event.Name) || !event.Has(fsnotify.Rename):
		return guestpb.Upload_UPLOAD_UNSPECIFIED
	case strings.HasSuffix(event.Name, replacementSuffix):
		return guestpb.Upload_UPLOAD_REPLACEMENT
	default:
		return guestpb.Upload_UPLOAD_NEW
	}
}

// reportAsUser is report for a caller that is not acting as the user already.
func (w *watch) reportAsUser(event *guestpb.WatchEvent, path string) error {
	w.name(event, path)
	if kind := event.GetType(); w.entries && kind != guestpb.WatchEventType_WATCH_EVENT_TYPE_REMOVE && kind != guestpb.WatchEventType_WATCH_EVENT_TYPE_RENAME {
		_ = w.user.Act(func() (err error) { // the file may be gone already
			event.Entry, err = w.describe(path)
			return err
		})
	}
	return w.send(event)
}

func (w *watch) report(kind guestpb.WatchEventType, path string) error {
	event := &guestpb.WatchEvent{Type: kind}
	if w.name(event, path); w.entries && kind == guestpb.WatchEventType_WATCH_EVENT_TYPE_CREATE {
		event.Entry, _ = w.describe(path) // it may be gone already
	}
	return w.send(event)
}

func (w *watch) name(event *guestpb.WatchEvent, path string) {
	event.Path, event.Name = guestpb.Text(path), guestpb.Text(strings.TrimPrefix(strings.TrimPrefix(path, w.path), "/"))
}

// add watches a folder, and in a recursive watch those below it. With announce
// it reports their contents, which may have been made before they were watched.
func (w *watch) add(path string, announce bool) error {
	dir, err := openDir(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	w.folders[path] = struct{}{}
	if err = w.notifier.Add(path); errors.Is(err, unix.ENOSPC) || len(w.folders) > MaxWatchedFolders {
		return guestpb.Errorf(guestpb.Cause_CAUSE_TOO_MANY_WATCHES,
			"cannot watch %s: it has too many folders (a watch may cover %d)", quote(w.path), MaxWatchedFolders)
	}
	for err == nil && w.recursive {
		var entries []fs.DirEntry
		if entries, err = dir.ReadDir(guestpb.MaxListEntries); errors.Is(err, io.EOF) {
			return nil
		}
		for i := 0; err == nil && i < len(entries); i++ {
			err = w.visit(filepath.Join(path, entries[i].Name()), entries[i].IsDir(), announce)
		}
	}
	return err
}

func (w *watch) visit(path string, isDir, announce bool) error {
	if announce && !isUpload(path) {
		if err := w.report(guestpb.WatchEventType_WATCH_EVENT_TYPE_CREATE, path); err != nil {
			return err
		}
	}
	if !isDir {
		return nil
	}
	return w.addBelow(path, announce)
}

// addBelow is add for a folder that may be gone again, or closed to the user.
func (w *watch) addBelow(path string, announce bool) error {
	err := w.add(path, announce)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

// forget stops watching what is below a folder, and with self the folder too.
func (w *watch) forget(path string, self bool) {
	below := strings.TrimSuffix(path, "/") + "/"
	for folder := range w.folders {
		if folder == path && self || folder != path && strings.HasPrefix(folder, below) {
			delete(w.folders, folder)
			_ = w.notifier.Remove(folder) // the kernel has dropped it if the folder is gone
		}
	}
}
