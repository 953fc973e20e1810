package client

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

const maxNameBytes = 4096

// ErrFolderTooLarge means that a download passed FolderOptions.MaxBytes.
var ErrFolderTooLarge = errors.New("the folder is too large")

// unpacking writes an archive that nobody vouches for under one root.
type unpacking struct {
	root    *os.Root
	options FolderOptions
	metered func(io.Reader) io.Reader

	bytes int64
	// folders holds the hashed names that are known to be folders and not links. Nothing replaces a folder.
	folders map[[sha256.Size]byte]bool
}

func (u *unpacking) all(source io.Reader) error {
	u.folders = map[[sha256.Size]byte]bool{sha256.Sum256([]byte(".")): true}
	source = bufio.NewReaderSize(source, archiveBufferBytes)
	archive := tar.NewReader(source)
	for range MaxFolderEntries {
		header, err := archive.Next()
		if err == io.EOF { //nolint:errorlint // the EOF of a cut connection is wrapped
			_, err = io.Copy(io.Discard, io.LimitReader(source, archiveBufferBytes)) // a failure comes at the very end
			return err
		} else if err != nil {
			return err
		}
		if err := u.one(header, archive); err != nil {
			return fmt.Errorf("%.200s: %w", header.Name, err)
		}
	}
	return fmt.Errorf("the folder holds more than %d entries", MaxFolderEntries)
}

func (u *unpacking) one(header *tar.Header, contents io.Reader) error {
	name := path.Clean(header.Name)
	switch {
	case len(name) > maxNameBytes || !filepath.IsLocal(name):
		return errors.New("the sandbox sent a name that is not within the folder")
	case !u.folders[sha256.Sum256([]byte(path.Dir(name)))]:
		return errors.New("the sandbox sent a name that is not in a folder of the archive")
	}
	existing, err := u.root.Lstat(name)
	switch isFolder := header.Typeflag == tar.TypeDir; {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && existing.IsDir() && !isFolder:
		return errors.New("a local folder of that name is in the way")
	case err == nil && !existing.IsDir() && isFolder:
		return errors.New("a local file or link of that name is in the way")
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if u.folders[sha256.Sum256([]byte(name))] = true; existing == nil {
			return u.root.Mkdir(name, fs.FileMode(header.Mode).Perm()|0o700)
		}
	case tar.TypeReg:
		if header.Size > u.options.MaxBytes-u.bytes {
			return fmt.Errorf("%w: its files hold more than %d bytes", ErrFolderTooLarge, u.options.MaxBytes)
		}
		u.bytes += header.Size
		return u.replace(name, func(partial string) error { return u.fill(partial, header, existing, contents) })
	case tar.TypeSymlink:
		if staysInside(name, header.Linkname) {
			return u.replace(name, func(partial string) error { return u.root.Symlink(header.Linkname, partial) })
		}
		u.options.skip(name, fmt.Sprintf("it is a link to %.200s, which could be outside the folder", header.Linkname))
	default:
		u.options.skip(name, "it is not a file, folder or symbolic link")
	}
	return nil
}

// replace has create make something beside name, and renames it.
func (u *unpacking) replace(name string, create func(partial string) error) error {
	partial := path.Join(path.Dir(name), ".paddock-"+rand.Text())
	err := create(partial)
	if err == nil {
		err = u.root.Rename(partial, name)
	}
	if err != nil {
		_ = u.root.Remove(partial) // it may not have been made
	}
	return err
}

// fill gives a new file the sandbox's permissions, within the umask. A file that exists keeps its own.
func (u *unpacking) fill(name string, header *tar.Header, existing fs.FileInfo, contents io.Reader) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(header.Mode).Perm()|0o600)
	if err != nil {
		return err
	}
	if existing != nil && existing.Mode().IsRegular() {
		err = file.Chmod(existing.Mode().Perm())
	}
	if err == nil {
		_, err = io.Copy(file, u.metered(contents))
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return u.root.Chtimes(name, header.ModTime, header.ModTime)
}

// staysInside reports whether a link climbs no higher than the root, and only at its start: after
// another link, .. could lead anywhere.
func staysInside(name, target string) bool {
	depth, descended := strings.Count(name, "/"), false
	for part := range strings.SplitSeq(target, "/") {
		if part != ".." {
			descended = descended || part != "." && part != ""
		} else if depth--; depth < 0 || descended {
			return false
		}
	}
	return target != "" && !path.IsAbs(target)
}
