package tenants

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
	"time"

	"paddock/tenants/fault"
)

// The number of items on a page.
const (
	DefaultPageSize = 100
	MaxPageSize     = 1000
)

// A cursor is a version byte, a time in microseconds and an ID, in base64url.
const (
	cursorVersion     = 1
	cursorHeaderBytes = 1 + 8
	maxCursorBytes    = 128
)

// endOfTime sorts after every row, and is within PostgreSQL's range.
var endOfTime = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// Page is one part of a list. Next is the cursor for the part that follows, and
// is empty on the last.
type Page[T any] struct {
	Items []T
	Next  string
}

// PageRequest asks for a page. The zero value asks for the first, at the
// default size.
type PageRequest struct {
	Cursor string
	Limit  int
}

// Window is a checked PageRequest for a list that runs newest first:
//
//	WHERE (created_at, id) < (w.Time, w.ID) ORDER BY created_at DESC, id DESC LIMIT w.Fetch()
type Window struct {
	Time time.Time
	ID   string
	Size int
}

// Fetch is the number of rows to ask for: one more than fits, which tells
// NewPage that another page follows.
func (w Window) Fetch() int32 { return int32(w.Size) + 1 }

// PageSize checks a limit that a caller gave. Zero means the default.
func PageSize(limit int) (int, error) {
	if limit == 0 {
		return DefaultPageSize, nil
	}
	if limit < 0 || limit > MaxPageSize {
		return 0, fault.Invalidf("limit must be from 1 to %d, not %d", MaxPageSize, limit)
	}
	return limit, nil
}

// Window checks the request and decodes its cursor.
func (r PageRequest) Window() (Window, error) {
	size, err := PageSize(r.Limit)
	if err != nil {
		return Window{}, err
	}
	if r.Cursor == "" {
		return Window{Time: endOfTime, Size: size}, nil
	}
	at, rowID, ok := decodeCursor(r.Cursor)
	if !ok {
		return Window{}, fault.New(fault.Invalid, "invalid_cursor",
			"the cursor is not valid: pass the next_cursor of the previous page unchanged")
	}
	return Window{Time: at, ID: rowID, Size: size}, nil
}

// NewPage makes a page from the items that w selected. position gives the
// columns that they are sorted by.
func NewPage[T any](w Window, items []T, position func(T) (time.Time, string)) Page[T] {
	if len(items) <= w.Size {
		return Page[T]{Items: items}
	}
	return Page[T]{Items: items[:w.Size], Next: encodeCursor(position(items[w.Size-1]))}
}

func encodeCursor(at time.Time, rowID string) string {
	raw := binary.BigEndian.AppendUint64([]byte{cursorVersion}, uint64(at.UnixMicro()))
	return base64.RawURLEncoding.EncodeToString(append(raw, rowID...))
}

func decodeCursor(cursor string) (at time.Time, rowID string, ok bool) {
	if len(cursor) > maxCursorBytes {
		return time.Time{}, "", false
	}
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(raw) <= cursorHeaderBytes || raw[0] != cursorVersion {
		return time.Time{}, "", false
	}
	micros := binary.BigEndian.Uint64(raw[1:])
	rowID = string(raw[cursorHeaderBytes:])
	if micros > uint64(endOfTime.UnixMicro()) || strings.Trim(rowID, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return time.Time{}, "", false
	}
	return time.UnixMicro(int64(micros)).UTC(), rowID, true
}
