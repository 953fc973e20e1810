package oci

import (
	"archive/tar"
	"slices"
	"strings"
	"time"
)

const (
	maxPathBytes = 4095
	maxNameBytes = 255
	maxDepth     = 128
	maxLinkHops  = 40
)

// An inode is a file, folder, symlink or named pipe. Hard links share one.
type inode struct {
	kind     byte // a tar type
	mode     uint32
	uid, gid int
	modified time.Time
	xattrs   map[string]string

	size     int64
	content  string // a file's name among the contents
	target   string // of a symlink
	children map[string]entry
	pruned   int // the last layer that hid what lower ones put in this folder
}

// An entry is a name in a folder.
type entry struct {
	*inode
	layer int // the last that wrote it, or anything below it
}

func newFolder() *inode {
	return &inode{kind: tar.TypeDir, mode: 0o755, modified: time.Unix(0, 0), children: map[string]entry{}}
}

// split returns the names in an entry's path.
func split(path string) ([]string, error) {
	if len(path) > maxPathBytes {
		return nil, refuse("its path is longer than %d bytes", maxPathBytes)
	}
	names := slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
	if slices.Contains(names, "..") {
		return nil, refuse(`its path has ".." in it`)
	}
	return names, nil
}

// folder finds a folder as the guest would, following symlinks inside the image.
// With create, it makes what is missing and marks the way as this layer's.
// Without, it returns nil for a folder that is not there.
func (u *unpacker) folder(names []string, create bool) (*inode, error) {
	way := []*inode{u.root}
	for hops := 0; len(names) > 0; {
		name, here := names[0], way[len(way)-1]
		names = names[1:]
		switch name {
		case "", ".":
			continue
		case "..":
			if way = way[:len(way)-1]; len(way) == 0 {
				return nil, refuse("its path leaves the image through a symlink")
			}
			continue
		}
		next := here.children[name].inode
		if !create && (next == nil || next.kind != tar.TypeDir && next.kind != tar.TypeSymlink) {
			return nil, nil
		}
		if next == nil {
			next = newFolder()
		}
		switch next.kind {
		case tar.TypeDir:
			if way = append(way, next); len(way) > maxDepth {
				return nil, refuse("it lies more than %d folders deep", maxDepth)
			}
			if create {
				if err := u.put(here, name, next); err != nil {
					return nil, err
				}
			}
		case tar.TypeSymlink:
			if hops++; hops > maxLinkHops {
				return nil, refuse("its path goes through more than %d symlinks", maxLinkHops)
			}
			if strings.HasPrefix(next.target, "/") {
				way = way[:1]
			}
			names = append(strings.Split(next.target, "/"), names...)
		default:
			return nil, refuse("its path goes through %.200q, which is not a folder", name)
		}
	}
	return way[len(way)-1], nil
}

func (u *unpacker) put(folder *inode, name string, n *inode) error {
	if _, exists := folder.children[name]; !exists {
		if len(name) > maxNameBytes {
			return refuse("a name in its path is longer than %d bytes", maxNameBytes)
		}
		if err := u.charge(1, len(name)); err != nil {
			return err
		}
	}
	folder.children[strings.Clone(name)] = entry{n, u.layer}
	return nil
}

// hide removes what lower layers put at a name. A whiteout never hides its own
// layer's entries, wherever it comes among them.
func (u *unpacker) hide(folder *inode, name string) {
	if e := folder.children[name]; e.layer < u.layer {
		delete(folder.children, name)
	} else {
		u.hideAll(e.inode)
	}
}

func (u *unpacker) hideAll(folder *inode) {
	if folder.pruned == u.layer {
		return
	}
	folder.pruned = u.layer
	for name := range folder.children {
		u.hide(folder, name)
	}
}
