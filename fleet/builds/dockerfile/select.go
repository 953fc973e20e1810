package dockerfile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	// maxMatches bounds the names that one COPY's patterns are tried on.
	maxMatches = 10 * maxContextEntries
	// maxMatchWork bounds the sum of pattern length times name length, which is the most that a match can cost.
	maxMatchWork = 1 << 30
)

// Entry is a file, folder or symlink to write in the guest.
type Entry struct {
	Path    string
	Mode    fs.FileMode
	Link    string
	Size    int64
	ModTime time.Time // zero if the context gave none

	content io.ReaderAt
}

// Open returns a file's content.
func (e Entry) Open() io.Reader { return io.NewSectionReader(e.content, 0, e.Size) }

var specialBits = map[fs.FileMode]uint32{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000}

// Perm returns the mode as chmod takes it.
func (e Entry) Perm() uint32 {
	perm := uint32(e.Mode.Perm())
	for flag, bit := range specialBits {
		if e.Mode&flag != 0 {
			perm |= bit
		}
	}
	return perm
}

// Selection is what one COPY takes from a context.
type Selection struct {
	// Hash covers the names, modes, links and contents, but no time or owner.
	Hash string

	copy    Copy
	entries []Entry // with paths relative to the destination
	sources int
	folders bool // a source is a folder

	tried, nameBytes int
	matchWork        int
	bytes            int64
}

// Select picks a COPY's sources. As in Docker, a folder stands for its contents,
// a source that is a symlink is followed, and a pattern may match nothing.
func (c *Context) Select(step Step) (*Selection, error) {
	s := &Selection{copy: *step.Copy}
	if err := s.pick(c); err != nil {
		return nil, mistake(step.Line, "%v", err)
	}
	hash := sha256.New()
	fmt.Fprintln(hash, s.sources > 1, s.folders)
	for _, e := range s.entries {
		fmt.Fprintf(hash, "%q %o %q %d\n", e.Path, uint32(e.Mode), e.Link, e.Size)
		if _, err := io.CopyN(hash, e.Open(), e.Size); err != nil {
			return nil, fmt.Errorf("read %q in the context: %w", e.Path, err)
		}
	}
	s.Hash = hex.EncodeToString(hash.Sum(nil))
	return s, nil
}

// Entries returns what to write, parents first, given whether Copy.Dest is a
// folder in the guest. The destination and its parents are not among them: the
// caller makes those that are missing, and leaves the others as they are.
func (s *Selection) Entries(destIsDir bool) []Entry {
	into := destIsDir || s.folders || s.sources > 1 || strings.HasSuffix(s.copy.Dest, "/")
	entries := slices.Clone(s.entries)
	for i := range entries {
		if into {
			entries[i].Path = path.Join(s.copy.Dest, entries[i].Path)
		} else {
			entries[i].Path = s.copy.Dest
		}
	}
	return entries
}

func (s *Selection) pick(c *Context) error {
	for _, source := range s.copy.Sources {
		if source == "" {
			return errors.New("a source is empty")
		}
		names, err := s.match(c, source)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := s.take(c, name); err != nil {
				return err
			}
		}
	}
	for _, file := range s.copy.Inline {
		s.sources++
		content := io.NewSectionReader(strings.NewReader(file.Content), 0, int64(len(file.Content)))
		if err := s.add(path.Base(path.Join("/", file.Name)), &node{mode: 0o644, content: content}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Selection) find(c *Context, name string) (*node, error) {
	if dir, last := path.Split(name); s.copy.KeepLinks {
		if folder, _ := c.find(dir); folder != nil && folder.children[last] != nil {
			return folder.children[last], nil
		}
	}
	return c.find(name)
}

func (s *Selection) match(c *Context, source string) ([]string, error) {
	if n, err := s.find(c, source); n != nil || err != nil || !strings.ContainsAny(source, "*?[") {
		return []string{source}, err
	}
	found := []string{"."}
	for _, pattern := range split(path.Clean(source)) {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("%q is not a valid pattern", source)
		}
		var next []string
		for _, dir := range found {
			folder, _ := c.find(dir) // a link that leads nowhere holds no match
			if folder == nil {
				continue
			}
			if s.tried += len(folder.children); s.tried > maxMatches {
				return nil, fmt.Errorf("the patterns cover more than %d names", maxMatches)
			}
			for name := range folder.children {
				s.matchWork += len(pattern) * len(name)
			}
			if s.matchWork > maxMatchWork {
				return nil, errors.New("the patterns and the names that they cover are too long")
			}
			for _, name := range slices.Sorted(maps.Keys(folder.children)) {
				if ok, _ := path.Match(pattern, name); ok {
					if err := s.chargeName(len(dir) + len(name)); err != nil {
						return nil, err
					}
					next = append(next, path.Join(dir, name))
				}
			}
		}
		found = next
	}
	return found, nil
}

func (s *Selection) take(c *Context, name string) error {
	s.sources++
	switch n, err := s.find(c, name); {
	case err != nil:
		return err
	case n == nil:
		return fmt.Errorf("%q is not in the context, or .dockerignore leaves it out", name)
	case n.mode.IsDir():
		s.folders = true
		return s.addChildren("", n)
	case s.copy.Add && isArchive(n.content):
		return fmt.Errorf("ADD of the archive %q is not supported: COPY it, and unpack it in a RUN", name)
	default:
		return s.add(path.Base(name), n)
	}
}

func (s *Selection) chargeName(size int) error {
	if s.nameBytes += size; s.nameBytes > 2*maxNameBytes {
		return fmt.Errorf("the sources' paths take more than %d MiB", 2*maxNameBytes>>20)
	}
	return nil
}

func (s *Selection) add(name string, n *node) error {
	e := Entry{Path: name, Mode: n.mode, Link: n.link, ModTime: n.modified}
	if n.content != nil {
		e.content, e.Size = n.content, n.content.Size()
	}
	if mode := s.copy.Mode; mode != nil && n.mode&fs.ModeSymlink == 0 {
		e.Mode = n.mode.Type() | fs.FileMode(*mode).Perm()
		for flag, bit := range specialBits {
			if *mode&bit != 0 {
				e.Mode |= flag
			}
		}
	}
	// Hard links and repeated sources can make a selection larger than its context.
	s.entries = append(s.entries, e)
	if s.bytes += e.Size; s.bytes > MaxContextBytes || len(s.entries) > maxContextEntries {
		return fmt.Errorf("one COPY may write at most %d entries and %d MiB", maxContextEntries, MaxContextBytes>>20)
	}
	return cmp.Or(s.chargeName(len(name)), s.addChildren(name, n))
}

func (s *Selection) addChildren(dir string, folder *node) error {
	for _, name := range slices.Sorted(maps.Keys(folder.children)) {
		if err := s.add(path.Join(dir, name), folder.children[name]); err != nil {
			return err
		}
	}
	return nil
}

// isArchive reports whether Docker's ADD might unpack a file: tar, gzip, bzip2, xz or zstd.
func isArchive(content io.ReaderAt) bool {
	var start [262]byte
	_, _ = content.ReadAt(start[:], 0) // a short file leaves zeros
	text := string(start[:])
	return text[257:] == "ustar" || slices.ContainsFunc([]string{"\x1f\x8b", "BZh", "\xfd7zXZ", "\x28\xb5\x2f\xfd"},
		func(magic string) bool { return strings.HasPrefix(text, magic) })
}
