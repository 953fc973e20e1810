package oci

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
)

const (
	maxEntries       = 1_000_000
	maxMetadataBytes = 128 << 20 // all names, links' targets and extended attributes
	maxXattrBytes    = 3000      // of one file: ext4 keeps them in one block
	xattrOverhead    = 24

	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

// An unpacker applies layers to a tree in memory. On the host it writes only
// files' contents, under names of its own.
type unpacker struct {
	root     *inode
	contents *os.Root
	limit    int64 // on the bytes of all layers

	layer                    int // from 1
	files, entries, metadata int
	streamed, written        int64
}

func (u *unpacker) charge(entries, metadata int) error {
	if u.entries += entries; u.entries > maxEntries {
		return refuse("the image has more than %d entries", maxEntries)
	}
	if u.metadata += metadata; u.metadata > maxMetadataBytes {
		return refuse("the image's names and attributes take more than %d MiB", maxMetadataBytes>>20)
	}
	return nil
}

// fetch applies a layer and checks its digest.
func (u *unpacker) fetch(ctx context.Context, l layer) error {
	stored, err := l.open(ctx)
	if err != nil {
		return err
	}
	defer stored.Close()
	hash := sha256.New()
	hashIf := func(wanted bool, r io.Reader) io.Reader {
		if wanted {
			return io.TeeReader(r, hash)
		}
		return r
	}
	plain, err := decompress(hashIf(!l.ofPlain, &meter{ctx: ctx, r: stored, limit: func() int64 { return u.limit }}))
	if err != nil {
		return err
	}
	defer plain.Close()
	stream := &meter{ctx: ctx, r: hashIf(l.ofPlain, plain), limit: func() int64 { return u.limit }}
	stream.count.Store(u.streamed)
	if err := u.apply(ctx, stream); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	u.streamed = stream.count.Load()
	if l.digest.String() != "sha256:"+hex.EncodeToString(hash.Sum(nil)) {
		return refuse("its content does not match its digest")
	}
	return nil
}

// apply applies the next layer, a plain tar.
func (u *unpacker) apply(ctx context.Context, r io.Reader) error {
	u.layer++
	entries := tar.NewReader(r)
	// A sparse file's holes come from the tar reader, not from r.
	content := &meter{ctx: ctx, r: entries, limit: func() int64 { return u.limit }}
	for {
		header, err := entries.Next()
		if err == io.EOF { // a wrapped one is a broken download
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		if err := u.add(header, content); err != nil {
			return within(fmt.Sprintf("entry %.200q", header.Name), err)
		}
	}
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	names, err := split(header.Name)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		if header.Typeflag != tar.TypeDir {
			return refuse("it makes the root something other than a folder")
		}
		return nil
	}
	parents, name := names[:len(names)-1], names[len(names)-1]
	hidden, isWhiteout := strings.CutPrefix(name, whiteout)
	if isWhiteout && (hidden == "" || hidden == "." || hidden == "..") {
		return refuse("it is a whiteout that names no file")
	}
	folder, err := u.folder(parents, !isWhiteout || name == opaque)
	switch {
	case err != nil || folder == nil:
		return err
	case name == opaque:
		u.hideAll(folder)
		return nil
	case isWhiteout:
		u.hide(folder, hidden)
		return nil
	case header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock:
		delete(folder.children, name) // the guest mounts its own /dev
		return nil
	}
	n, err := u.inode(header, content)
	if err != nil {
		return err
	}
	if old := folder.children[name].inode; old != nil && old.kind == tar.TypeDir && n.kind == tar.TypeDir {
		n.children, n.pruned = old.children, old.pruned
	}
	return u.put(folder, name, n)
}

func (u *unpacker) inode(header *tar.Header, content io.Reader) (*inode, error) {
	if header.Typeflag == tar.TypeLink {
		return u.linked(header.Linkname)
	}
	if min(header.Uid, header.Gid) < 0 || max(header.Uid, header.Gid) >= math.MaxUint32 {
		return nil, refuse("its owner %d:%d is out of range", header.Uid, header.Gid)
	}
	xattrs, size := xattrsOf(header)
	if size > maxXattrBytes {
		return nil, refuse("its extended attributes take more than %d bytes", maxXattrBytes)
	}
	n := &inode{kind: header.Typeflag, mode: uint32(header.Mode & 0o7777), uid: header.Uid, gid: header.Gid, modified: header.ModTime, xattrs: xattrs}
	if err := u.charge(0, size+len(header.Linkname)); err != nil {
		return nil, err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		n.children = map[string]entry{}
	case tar.TypeSymlink:
		if n.target = strings.Clone(header.Linkname); n.target == "" || len(n.target) > maxPathBytes {
			return nil, refuse("its target must have 1 to %d bytes", maxPathBytes)
		}
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		n.kind, n.size = tar.TypeReg, header.Size
		return n, u.store(n, content)
	case tar.TypeFifo:
	default:
		return nil, refuse("it has the unknown type %q", header.Typeflag)
	}
	return n, nil
}

func (u *unpacker) linked(target string) (*inode, error) {
	names, err := split(target)
	var folder *inode
	if err == nil && len(names) > 0 {
		folder, err = u.folder(names[:len(names)-1], false)
	}
	if err != nil {
		return nil, within(fmt.Sprintf("its target %.200q", target), err)
	}
	if folder != nil {
		if n := folder.children[names[len(names)-1]].inode; n != nil && n.kind != tar.TypeDir {
			return n, nil
		}
	}
	return nil, refuse("it is a hard link to %.200q, which is not a file in the image", target)
}

func (u *unpacker) store(n *inode, content io.Reader) error {
	if n.size > u.limit-u.written {
		return refuse("with it the layers unpack to more than the limit of %d MiB, twice the disk's size", u.limit>>20)
	}
	if u.files++; u.files > maxEntries {
		return refuse("the image has more than %d entries", maxEntries)
	}
	u.written += n.size
	n.content = strconv.Itoa(u.files)
	file, err := u.contents.OpenFile(n.content, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if closeErr := file.Close(); err == nil {
		return closeErr
	}
	return err
}

// xattrsOf keeps capabilities, ACLs and users' attributes. The others are labels
// of the machine that built the image, and could mean something to this host.
func xattrsOf(header *tar.Header) (kept map[string]string, size int) {
	for key, value := range header.PAXRecords {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.")
		if ok && (name == "security.capability" || strings.HasPrefix(name, "system.posix_acl_") || strings.HasPrefix(name, "user.")) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[strings.Clone(name)] = strings.Clone(value)
			size += len(name) + len(value) + xattrOverhead
		}
	}
	return kept, size
}
