package files

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"paddock/vm/guestpb"
)

// Pack writes a folder or a file as a tar archive. After a failure the archive has no end.
func (s *Service) Pack(path string, actor Actor, out io.Writer) error {
	t, err := s.target(path, actor)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	return t.act("read", func() error {
		info, err := os.Stat(t.path)
		switch {
		case err != nil:
			return err
		case info.IsDir():
			err = t.pack(archive, t.path, ".", info)
		case info.Mode().IsRegular():
			err = t.pack(archive, t.path, filepath.Base(t.path), info)
		default:
			return errNotRegular
		}
		if err != nil {
			return err
		}
		return archive.Close()
	})
}

func (t target) pack(archive *tar.Writer, path, name string, info fs.FileInfo) (err error) {
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{
		Name: name, Mode: int64(stat.Mode & modeBits), ModTime: info.ModTime().Truncate(1e9),
		Uid: int(stat.Uid), Gid: int(stat.Gid), Uname: t.names.UserName(stat.Uid), Gname: t.names.GroupName(stat.Gid),
	}
	switch info.Mode().Type() {
	case 0:
		err = packFile(archive, path, header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err == nil {
			err = archive.WriteHeader(header)
		}
	case fs.ModeDir:
		err = t.packFolder(archive, path, header)
	}
	return explain(err, "read", path)
}

func packFile(archive *tar.Writer, path string, header *tar.Header) error {
	contents, size, err := open(path)
	if err != nil {
		return err
	}
	defer contents.Close()
	header.Typeflag, header.Size = tar.TypeReg, size
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	buffer := copyBuffers.Get().(*[copyBytes]byte)
	defer copyBuffers.Put(buffer)
	n, err := io.CopyBuffer(archive, io.LimitReader(contents, size), buffer[:])
	if err == nil && n < size {
		return guestpb.Errorf(guestpb.Cause_CAUSE_FILE_SYSTEM, "cannot read %s: it shrank meanwhile", quote(path))
	}
	return err
}

// packFolder holds a few names at a time, however many the folder has.
func (t target) packFolder(archive *tar.Writer, path string, header *tar.Header) error {
	const batch = 128
	dir, err := openDir(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
	for err = archive.WriteHeader(header); err == nil; {
		var entries []fs.FileInfo
		if entries, err = dir.Readdir(batch); errors.Is(err, io.EOF) {
			return nil
		}
		for i := 0; err == nil && i < len(entries); i++ {
			name := entries[i].Name()
			err = t.pack(archive, filepath.Join(path, name), filepath.Join(header.Name, name), entries[i])
			if guestpb.CauseOf(err) == guestpb.Cause_CAUSE_NO_SUCH_FILE { // removed meanwhile
				err = nil
			}
		}
	}
	return err
}
