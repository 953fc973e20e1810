package client

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"time"
)

const archiveBufferBytes = 256 << 10

// walk visits all that a folder holds, parents first. Unlike fs.WalkDir, it takes names that are not UTF-8.
func walk(ctx context.Context, root *os.Root, folder string, visit func(name string, info fs.FileInfo) error) error {
	dir, err := root.Open(folder)
	if err != nil {
		return err
	}
	entries, err := dir.Readdir(0)
	dir.Close()
	for i := 0; err == nil && i < len(entries); i++ {
		name := path.Join(folder, entries[i].Name())
		if err = cmp.Or(ctx.Err(), visit(name, entries[i])); err == nil && entries[i].IsDir() {
			err = walk(ctx, root, name, visit)
		}
	}
	return err
}

func (f Files) pack(ctx context.Context, root *os.Root, out io.Writer, options FolderOptions) error {
	buffered := bufio.NewWriterSize(out, archiveBufferBytes)
	archive := tar.NewWriter(buffered)
	add := func(name string, info fs.FileInfo) (err error) {
		header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(time.Second), Format: tar.FormatGNU}
		switch info.Mode().Type() {
		case 0:
			header.Typeflag, header.Size = tar.TypeReg, info.Size()
			return f.packFile(root, archive, header)
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			if header.Linkname, err = root.Readlink(name); err != nil {
				return err
			}
		default:
			options.skip(name, "it is not a file, folder or symbolic link")
			return nil
		}
		return archive.WriteHeader(header)
	}
	top, err := root.Stat(".")
	if err == nil {
		err = add(".", top)
	}
	if err == nil {
		err = walk(ctx, root, ".", add)
	}
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

func (f Files) packFile(root *os.Root, archive *tar.Writer, header *tar.Header) error {
	file, err := root.Open(header.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, f.metered(file), header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being copied", file.Name())
	}
	return err
}
