package gateway

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

const (
	errBadRange = replyError("the origin sent a part of a reply that cannot be checked for secrets")
	// maxOffsetBits leaves room to add to an offset.
	maxOffsetBits = 62
	noOffset      = -1
)

// A window is the one byte range that a guest asked for. A range could cut a
// secret into pieces that the scrubber would not know, so the origin is asked for
// a margin on each side, which is scrubbed with the rest and then trimmed off.
type window struct {
	// Without first, last counts from the end. Without last, it runs to the end.
	first, last int64
	margin      int64

	skip, keep int64 // of the origin's body
	to         io.Writer
}

// parseWindow returns nil for anything but one well-formed byte range.
func parseWindow(header string, margin int) *window {
	spec, isBytes := strings.CutPrefix(header, "bytes=")
	firstText, lastText, isRange := strings.Cut(spec, "-")
	first, firstOK := parseOffset(firstText)
	last, lastOK := parseOffset(lastText)
	if !isBytes || !isRange || !firstOK || !lastOK || first == noOffset && last <= 0 || last != noOffset && last < first {
		return nil
	}
	return &window{first: first, last: last, margin: int64(margin)}
}

func parseOffset(text string) (int64, bool) {
	if text == "" {
		return noOffset, true
	}
	n, err := strconv.ParseUint(text, 10, maxOffsetBits)
	return int64(n), err == nil
}

func (w *window) widened() string {
	switch {
	case w.first == noOffset:
		return fmt.Sprintf("bytes=-%d", w.last+w.margin)
	case w.last == noOffset:
		return fmt.Sprintf("bytes=%d-", max(0, w.first-w.margin))
	}
	return fmt.Sprintf("bytes=%d-%d", max(0, w.first-w.margin), w.last+w.margin)
}

// narrow rewrites the head of a 206 to answer the guest's own range, and returns
// the length of that. A nil window asked for no part, and so accepts none.
func (w *window) narrow(r *http.Response) (int64, error) {
	var from, to, total int64
	if _, err := fmt.Sscanf(r.Header.Get("Content-Range"), "bytes %d-%d/%d", &from, &to, &total); err != nil || w == nil ||
		from < 0 || to < from || to >= total || r.ContentLength >= 0 && r.ContentLength != to-from+1 {
		return 0, errBadRange
	}
	first, last := w.first, min(w.last, total-1)
	if w.first == noOffset {
		first, last = max(0, total-w.last), total-1
	} else if w.last == noOffset {
		last = total - 1
	}
	dropDigests(r.Header)
	if first >= total {
		r.StatusCode = http.StatusRequestedRangeNotSatisfiable
		r.Header.Set("Content-Range", fmt.Sprintf("bytes */%d", total))
		return 0, nil
	}
	if to < total-1 { // an origin may send less than it was asked for
		last = min(last, to-w.margin)
	}
	if from > max(0, first-w.margin) || last < first {
		return 0, errBadRange
	}
	w.skip, w.keep = first-from, last-first+1
	r.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, total))
	return w.keep, nil
}

// trim returns a writer that takes the origin's body, and passes on the guest's range.
func (w *window) trim(to io.Writer) io.Writer {
	w.to = to
	return w
}

func (w *window) Write(p []byte) (int, error) {
	skipped := min(w.skip, int64(len(p)))
	kept := min(w.keep, int64(len(p))-skipped)
	w.skip, w.keep = w.skip-skipped, w.keep-kept
	_, err := w.to.Write(p[skipped:][:kept])
	return len(p), err
}
