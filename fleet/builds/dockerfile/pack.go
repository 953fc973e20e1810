package dockerfile

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// packedTime is every entry's time. Zip, and so pip, cannot hold one before 1980.
var packedTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// Pack writes a folder as a context, without what its .dockerignore lists. The
// same names, modes and contents always give the same bytes.
func Pack(w io.Writer, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	ignored, err := readIgnored(root.FS())
	if err != nil {
		return fmt.Errorf(".dockerignore: %w", err)
	}
	out := tar.NewWriter(w)
	var entries, size int64
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if skip, err := ignored.MatchesOrParentMatches(name); err != nil || skip {
			if err == nil && entry.IsDir() && !mayExcept(ignored, name) {
				return fs.SkipDir
			}
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		entries++
		if size += info.Size(); entries > maxContextEntries || size > MaxContextBytes {
			return mistake(0, "%s has more than %d entries or %d MiB: list some in .dockerignore", dir, maxContextEntries, MaxContextBytes>>20)
		}
		return packEntry(out, root, name, info)
	})
	if err != nil {
		return err
	}
	return out.Close()
}

func readIgnored(dir fs.FS) (*patternmatcher.PatternMatcher, error) {
	file, err := dir.Open(".dockerignore")
	if errors.Is(err, fs.ErrNotExist) {
		return patternmatcher.New(nil)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	patterns, err := ignorefile.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	return patternmatcher.New(patterns)
}

// mayExcept reports whether a pattern with "!" could bring back something in an ignored folder.
func mayExcept(ignored *patternmatcher.PatternMatcher, dir string) bool {
	for _, pattern := range ignored.Patterns() {
		fixed := pattern.String()
		wild := strings.IndexAny(fixed, `*?[\`)
		if wild >= 0 {
			fixed = fixed[:wild]
		}
		if pattern.Exclusion() && (strings.HasPrefix(fixed, dir+"/") || wild >= 0 && strings.HasPrefix(dir, fixed)) {
			return true
		}
	}
	return false
}

func packEntry(out *tar.Writer, root *os.Root, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(Entry{Mode: info.Mode()}.Perm()), ModTime: packedTime}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return out.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return out.WriteHeader(header)
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	default:
		return nil // sockets, pipes and devices are left out
	}
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(out, file, header.Size); err != nil {
		return fmt.Errorf("pack %s: %w", name, err)
	}
	return nil
}
