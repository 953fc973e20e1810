package builds

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"paddock/fleet/builds/dockerfile"
	"paddock/tenants/fault"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// openContext is the last upload that a COPY read, as a plain tar in a file that has no name.
type openContext struct {
	upload string
	file   *os.File
	index  *dockerfile.Context
}

func (c *openContext) close() {
	if c.file != nil {
		_ = c.file.Close() // nothing in it is kept
	}
	*c = openContext{}
}

func (c *openContext) fill(packed io.Reader) (err error) {
	if c.file, err = os.CreateTemp("", "paddock-context-"); err != nil {
		return err
	}
	if err := errors.Join(os.Remove(c.file.Name()), dockerfile.Unzip(c.file, packed)); err != nil {
		return err
	}
	size, err := c.file.Seek(0, io.SeekCurrent)
	if err == nil {
		c.index, err = dockerfile.OpenContext(c.file, size)
	}
	return err
}

func (a *attempt) selectFiles(ctx context.Context, step action) (files *dockerfile.Selection, err error) {
	if upload := a.plan.Uploads[step.upload].ID; upload != a.context.upload {
		a.context.close()
		var packed io.Reader
		if packed, err = a.snapshots.OpenUpload(ctx, a.row.TenantID, upload); err == nil {
			a.context.upload, err = upload, a.context.fill(packed)
		}
	}
	if err == nil {
		files, err = a.context.index.Select(step.Step)
	}
	if mistake, ok := errors.AsType[*dockerfile.Error](err); ok {
		return nil, fault.New(fault.Invalid, "step_failed", "%s", mistake.Message)
	}
	return files, err
}

// copyFiles has the agent unpack the files, so the image needs no tar, and its links are followed only inside it.
func copyFiles(ctx context.Context, agent *guestclient.Client, step action, files *dockerfile.Selection) error {
	start := "/"
	if !path.IsAbs(step.Copy.Dest) {
		home, err := agent.Stat(ctx, &guestpb.StatRequest{Path: "~", User: step.User, Privileged: true})
		if err != nil {
			return err
		}
		start = home.GetPath()
	}
	dest := path.Join(start, step.Copy.Dest)
	isFolder, err := folderExists(ctx, agent, dest)
	if err != nil {
		return err
	}
	entries := files.Entries(isFolder)
	if len(entries) == 0 {
		_, err := ensureFolder(ctx, agent, dest, step.Copy.Chown)
		return err
	}
	archive, sink := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		sink.CloseWithError(writeEntries(sink, start, entries, step.Copy.Mode))
	}()
	_, err = agent.WriteArchive(ctx, guestclient.File{Path: "/", User: rootUser}, step.Copy.Chown, archive)
	archive.Close()
	<-written
	return err
}

func writeEntries(w io.Writer, start string, entries []dockerfile.Entry, mode *uint32) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		header := &tar.Header{Name: strings.TrimPrefix(path.Join(start, e.Path), "/"), Mode: int64(e.Perm()), ModTime: e.ModTime, Typeflag: tar.TypeReg, Size: e.Size}
		if mode != nil {
			header.Mode = int64(*mode)
		}
		if e.Mode.IsDir() {
			header.Typeflag, header.Size = tar.TypeDir, 0
		} else if e.Mode&fs.ModeSymlink != 0 {
			header.Typeflag, header.Size, header.Linkname = tar.TypeSymlink, 0, e.Link
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if header.Size > 0 {
			if _, err := io.Copy(archive, e.Open()); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

func absent(err error) bool {
	cause := guestpb.CauseOf(err)
	return cause == guestpb.Cause_CAUSE_NO_SUCH_FILE || cause == guestpb.Cause_CAUSE_NOT_A_DIRECTORY
}

// typeOf follows a link. It is unspecified for what is not there.
func typeOf(ctx context.Context, agent *guestclient.Client, name string) (guestpb.FileType, error) {
	entry, err := agent.Stat(ctx, &guestpb.StatRequest{Path: name, User: rootUser})
	if absent(err) {
		err = nil
	}
	if entry.GetType() == guestpb.FileType_FILE_TYPE_SYMLINK {
		return entry.GetTargetType(), err
	}
	return entry.GetType(), err
}

func folderExists(ctx context.Context, agent *guestclient.Client, name string) (bool, error) {
	found, err := typeOf(ctx, agent, name)
	return found == guestpb.FileType_FILE_TYPE_DIRECTORY, err
}

// ensureFolder makes a folder for an owner, or for root, unless it exists.
func ensureFolder(ctx context.Context, agent *guestclient.Client, name, owner string) (made bool, err error) {
	if exists, err := folderExists(ctx, agent, name); exists || err != nil {
		return false, err
	}
	_, err = agent.WriteArchive(ctx, guestclient.File{Path: name, User: rootUser}, owner, strings.NewReader(""))
	return true, err
}
