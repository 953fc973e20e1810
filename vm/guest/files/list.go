package files

import (
	"encoding/base64"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"paddock/vm/guestpb"
)

const maxPageBytes = 1 << 20

// List returns one page of a folder, in order of name.
func (s *Service) List(req *guestpb.ListRequest) (*guestpb.ListResponse, error) {
	t, err := s.target(req.GetPath(), req)
	if err != nil {
		return nil, err
	}
	after, err := base64.RawURLEncoding.DecodeString(req.GetCursor())
	if err != nil {
		return nil, guestpb.Invalidf("the cursor is not one that a listing returned")
	}
	limit := guestpb.MaxListEntries
	if req.GetLimit() > 0 {
		limit = int(min(req.GetLimit(), guestpb.MaxListEntries))
	}
	var page *guestpb.ListResponse
	err = t.act("list", func() error {
		names, err := firstNames(t.path, string(after), limit+1)
		if err != nil {
			return err
		}
		page, err = t.page(names, limit)
		return err
	})
	return page, err
}

func (t target) page(names []string, limit int) (*guestpb.ListResponse, error) {
	page, size := &guestpb.ListResponse{}, 0
	for i, name := range names {
		if i == limit || size > maxPageBytes {
			page.NextCursor = base64.RawURLEncoding.EncodeToString([]byte(names[i-1]))
			break
		}
		entry, err := t.describe(filepath.Join(t.path, name))
		if errors.Is(err, unix.ENOENT) { // removed meanwhile
			continue
		}
		if err != nil {
			return nil, err
		}
		page.Entries = append(page.Entries, entry)
		size += proto.Size(entry)
	}
	return page, nil
}

// firstNames returns the n least names beyond after, without holding the whole folder.
func firstNames(path, after string, n int) ([]string, error) {
	dir, err := openDir(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	var names []string
	for {
		batch, err := dir.Readdirnames(guestpb.MaxListEntries)
		if errors.Is(err, io.EOF) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		batch = slices.DeleteFunc(batch, func(name string) bool {
			return name <= after || len(names) == n && name > names[n-1]
		})
		names = append(names, batch...)
		slices.Sort(names)
		names = names[:min(n, len(names))]
	}
}

func openDir(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
}
