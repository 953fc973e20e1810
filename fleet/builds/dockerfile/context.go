package dockerfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	// MaxContextBytes is the size of the largest context, as a plain tar.
	MaxContextBytes = 4 << 30

	maxContextEntries = 200_000
	maxNameBytes      = 64 << 20 // of all paths and links together
	maxPathBytes      = 4095
	maxLinkHops       = 40
	// Beyond its first freeBytes, a context may unpack to maxRatio times its size.
	freeBytes = 64 << 20
	maxRatio  = 100

	modeBits = fs.ModeDir | fs.ModeSymlink | fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
)

var gzipMagic = []byte("\x1f\x8b")

// Context is an untrusted tar, read in place. Nil is an empty one.
type Context struct{ root *node }

type node struct {
	mode     fs.FileMode
	modified time.Time
	link     string
	content  *io.SectionReader
	children map[string]*node
}

func newFolder() *node { return &node{mode: fs.ModeDir | 0o755, children: map[string]*node{}} }

// Unzip copies a context, which may be in gzip, as the plain tar that OpenContext needs.
func Unzip(w io.Writer, r io.Reader) error {
	packed := &io.LimitedReader{R: r, N: MaxContextBytes + 1}
	buffered := bufio.NewReader(packed)
	var plain io.Reader = buffered
	if magic, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(magic, gzipMagic) {
		var err error
		if plain, err = gzip.NewReader(buffered); err != nil {
			return mistake(0, "the context is damaged: %v", err)
		}
	}
	buffer := make([]byte, 64<<10)
	for total := int64(0); ; {
		n, readErr := plain.Read(buffer)
		total += int64(n)
		if limit := min(MaxContextBytes, freeBytes+maxRatio*(MaxContextBytes-packed.N)); total > limit {
			return mistake(0, "the context unpacks to more than the limit of %d MiB", limit>>20)
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		_, corrupt := errors.AsType[flate.CorruptInputError](readErr)
		switch {
		case errors.Is(readErr, io.EOF):
			return nil
		case corrupt || errors.Is(readErr, gzip.ErrChecksum) || errors.Is(readErr, gzip.ErrHeader) || errors.Is(readErr, io.ErrUnexpectedEOF):
			return mistake(0, "the context is damaged: %v", readErr)
		case readErr != nil:
			return readErr
		}
	}
}

// OpenContext indexes a plain tar, which must stay readable while it is used.
func OpenContext(r io.ReaderAt, size int64) (*Context, error) {
	if size > MaxContextBytes {
		return nil, mistake(0, "the context is larger than %d MiB", MaxContextBytes>>20)
	}
	whole := io.NewSectionReader(r, 0, size)
	entries, index := tar.NewReader(whole), indexer{Context: &Context{newFolder()}}
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return index.Context, nil
		} else if err != nil {
			return nil, mistake(0, "the context is not a whole tar file: %v", err)
		}
		offset, _ := whole.Seek(0, io.SeekCurrent) // it cannot fail
		if err := index.add(header, io.NewSectionReader(whole, offset, header.Size)); err != nil {
			return nil, mistake(0, "the context's entry %.200q: %v", header.Name, err)
		}
	}
}

type indexer struct {
	*Context
	entries, nameBytes int
}

func (x *indexer) charge(pathBytes int) error {
	x.entries++
	if x.nameBytes += pathBytes; x.entries > maxContextEntries || x.nameBytes > maxNameBytes {
		return fmt.Errorf("a context may have at most %d entries, with %d MiB of paths: list some in .dockerignore", maxContextEntries, maxNameBytes>>20)
	}
	return nil
}

func (x *indexer) add(header *tar.Header, content *io.SectionReader) error {
	names := split(header.Name)
	switch {
	case max(len(header.Name), len(header.Linkname)) > maxPathBytes:
		return fmt.Errorf("its path is longer than %d bytes", maxPathBytes)
	case slices.Contains(names, ".."):
		return errors.New(`its path has ".." in it`)
	case header.Typeflag == tar.TypeGNUSparse || header.PAXRecords["GNU.sparse.major"]+header.PAXRecords["GNU.sparse.map"] != "":
		return errors.New("sparse files are not supported")
	}
	if err := x.charge(len(header.Name) + len(header.Linkname)); err != nil || len(names) == 0 {
		return err
	}
	n := &node{mode: (&tar.Header{Mode: header.Mode & 0o7777}).FileInfo().Mode() & modeBits, modified: header.ModTime}
	switch header.Typeflag {
	case tar.TypeReg:
		n.content = content
	case tar.TypeDir:
		n.mode, n.children = n.mode|fs.ModeDir, map[string]*node{}
	case tar.TypeSymlink:
		n.mode, n.link = fs.ModeSymlink|fs.ModePerm, strings.Clone(header.Linkname)
	case tar.TypeLink:
		if n, _ = x.find(header.Linkname); n == nil || n.content == nil {
			return fmt.Errorf("it is a hard link to %.200q, which is not a file in the context", header.Linkname)
		}
	default:
		return nil // devices and pipes are left out
	}
	folder, last := x.root, names[len(names)-1]
	for _, name := range names[:len(names)-1] {
		if folder.children[name] == nil {
			if err := x.charge(len(header.Name)); err != nil {
				return err
			}
			folder.children[strings.Clone(name)] = newFolder()
		}
		if folder = folder.children[name]; !folder.mode.IsDir() {
			return fmt.Errorf("its path goes through %.200q, which is a symlink or a file", name)
		}
	}
	if old := folder.children[last]; old != nil && old.mode.IsDir() && n.mode.IsDir() {
		n.children = old.children
	}
	folder.children[strings.Clone(last)] = n
	return nil
}

func split(name string) []string {
	return slices.DeleteFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." })
}

// find follows symlinks as if the context were the root. It returns nil for what is not there.
func (c *Context) find(name string) (*node, error) {
	way, names := []*node{newFolder()}, split(name)
	if c != nil {
		way[0] = c.root
	}
	for hops := 0; len(names) > 0; {
		part := names[0]
		next := way[len(way)-1].children[part]
		switch names = names[1:]; {
		case part == "..":
			if way = way[:len(way)-1]; len(way) == 0 {
				return nil, fmt.Errorf("%.200q leads outside the context", name)
			}
		case next == nil:
			return nil, nil
		case next.mode&fs.ModeSymlink == 0:
			way = append(way, next)
		default:
			if hops++; hops > maxLinkHops {
				return nil, fmt.Errorf("%.200q goes through more than %d symlinks", name, maxLinkHops)
			}
			if names = append(split(next.link), names...); path.IsAbs(next.link) {
				way = way[:1]
			}
		}
	}
	return way[len(way)-1], nil
}

// ReadFile returns a file of at most limit bytes.
func (c *Context) ReadFile(name string, limit int64) ([]byte, error) {
	switch n, err := c.find(name); {
	case err != nil:
		return nil, mistake(0, "%v", err)
	case n == nil || n.content == nil:
		return nil, mistake(0, "the context has no file %q", name)
	case n.content.Size() > limit:
		return nil, mistake(0, "%q is larger than %d bytes", name, limit)
	default:
		return io.ReadAll(io.NewSectionReader(n.content, 0, limit))
	}
}
