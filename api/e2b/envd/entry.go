package envd

import (
	"cmp"
	"io/fs"
	"strings"
	"time"

	"paddock/vm/guestpb"
)

// metadataPrefix begins the extended attributes that hold a file's metadata.
const metadataPrefix = "user.e2b."

// entry describes a file. A symbolic link has the type and mode of what it leads to.
type entry struct {
	Name        string            `json:"name"`
	Type        string            `json:"type,omitempty"`
	Path        string            `json:"path"`
	Size        int64             `json:"size,string"`
	Mode        uint32            `json:"mode"`
	Permissions string            `json:"permissions"`
	Owner       string            `json:"owner"`
	Group       string            `json:"group"`
	Modified    time.Time         `json:"modifiedTime"`
	IsLink      bool              `json:"isSymlink,omitempty"`
	Target      string            `json:"symlinkTarget,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
}

var fileTypes = map[guestpb.FileType]string{
	guestpb.FileType_FILE_TYPE_FILE:      "FILE_TYPE_FILE",
	guestpb.FileType_FILE_TYPE_DIRECTORY: "FILE_TYPE_DIRECTORY",
}

func entryOf(file *guestpb.Entry) *entry {
	if file == nil {
		return nil
	}
	mode := fs.FileMode(file.GetMode()).Perm()
	out := &entry{
		Name: file.GetName(), Type: fileTypes[file.GetType()], Path: file.GetPath(), Size: file.GetSize(), Mode: uint32(mode),
		Owner: file.GetOwner(), Group: file.GetGroup(), Modified: time.Unix(0, file.GetModifiedUnixNanos()).UTC(), Metadata: metadataOf(file),
	}
	switch file.GetType() {
	case guestpb.FileType_FILE_TYPE_DIRECTORY:
		mode |= fs.ModeDir
	case guestpb.FileType_FILE_TYPE_SYMLINK:
		mode |= fs.ModeSymlink
		out.Type, out.Mode = fileTypes[file.GetTargetType()], file.GetTargetMode()&uint32(fs.ModePerm)
		out.IsLink, out.Target = true, cmp.Or(file.GetTargetPath(), file.GetSymlinkTarget())
	default:
	}
	out.Permissions = mode.String()
	return out
}

func metadataOf(file *guestpb.Entry) map[string]string {
	metadata := map[string]string{}
	for name, value := range file.GetAttributes() {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok {
			metadata[key] = value
		}
	}
	return metadata
}
