package files

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

const (
	attributePrefix       = "user."
	maxAttributeNameBytes = 255
)

// readAttributes returns as many of a file's extended attributes as can be read and fit.
func readAttributes(path string) map[string]string {
	if size, err := unix.Llistxattr(path, nil); err != nil || size == 0 {
		return nil
	}
	buffer := make([]byte, 2*guestpb.MaxAttributeBytes)
	n, err := unix.Llistxattr(path, buffer)
	if err != nil {
		return nil
	}
	attributes, room := map[string]string{}, guestpb.MaxAttributeBytes
	for name := range strings.SplitSeq(string(buffer[:n]), "\x00") {
		if !strings.HasPrefix(name, attributePrefix) {
			continue
		}
		if n, err := unix.Lgetxattr(path, name, buffer); err == nil && len(name)+n <= room {
			attributes[guestpb.Text(name)] = guestpb.Text(string(buffer[:n]))
			room -= len(name) + n
		}
	}
	return attributes
}

func validateAttributes(attributes []string) error {
	total := 0
	for _, attribute := range attributes {
		name, value, _ := strings.Cut(attribute, "=")
		if !strings.HasPrefix(name, attributePrefix) || name == attributePrefix || len(name) > maxAttributeNameBytes || strings.ContainsRune(name, 0) {
			return guestpb.Invalidf("%.64q cannot name an attribute: it must start with %q and have up to %d bytes", name, attributePrefix, maxAttributeNameBytes)
		}
		total += len(name) + len(value)
	}
	if total > guestpb.MaxAttributeBytes {
		return guestpb.Invalidf("a file's attributes can be at most %d bytes", guestpb.MaxAttributeBytes)
	}
	return nil
}

func writeAttributes(fd int, attributes []string) error {
	for _, attribute := range attributes {
		name, value, _ := strings.Cut(attribute, "=")
		switch err := unix.Fsetxattr(fd, name, []byte(value), 0); {
		case errors.Is(err, unix.ENOTSUP):
			return guestpb.Errorf(guestpb.Cause_CAUSE_FILE_SYSTEM, "this file system keeps no attributes")
		case errors.Is(err, unix.ENOSPC) && hasFreeBlocks(fd): // ext4 has one block for them all
			return guestpb.Invalidf("the attributes are more than this file system keeps for a file")
		case err != nil:
			return err
		}
	}
	return nil
}

func hasFreeBlocks(fd int) bool {
	var disk unix.Statfs_t
	return unix.Fstatfs(fd, &disk) == nil && disk.Bavail > 0
}
