package oci

import (
	"archive/tar"
	"errors"
	"strings"
	"testing"
)

// Each line is a new layer, a folder, or with a target a symlink or hard link. The
// writer relies on the tree's having no cycle, and no name that is a path.
func FuzzTree(f *testing.F) {
	f.Add("d a/b\ns l /a\nd l/c\n\nd a/.wh..wh..opq\nh k l\ns up ..\nd up/x")
	f.Fuzz(func(t *testing.T, lines string) {
		u := &unpacker{root: newFolder(), layer: 1}
		for line := range strings.Lines(lines) {
			fields := append(strings.Fields(line), "", "", "")
			kind, known := map[string]byte{"d": tar.TypeDir, "s": tar.TypeSymlink, "h": tar.TypeLink}[fields[0]]
			if !known {
				u.layer++
				continue
			}
			err := u.add(&tar.Header{Typeflag: kind, Name: fields[1], Linkname: fields[2]}, nil)
			if _, theirs := errors.AsType[*Error](err); err != nil && !theirs {
				t.Fatalf("%q: %v", line, err)
			}
		}
		checkFolder(t, u.root, 0)
	})
}

func checkFolder(t *testing.T, folder *inode, depth int) {
	for name, child := range folder.children {
		if name == "" || name == "." || name == ".." || strings.Contains(name, "/") || depth > maxDepth {
			t.Fatalf("the tree has %q at depth %d", name, depth)
		}
		checkFolder(t, child.inode, depth+1)
	}
}
