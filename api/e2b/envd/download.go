package envd

import (
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strconv"

	"paddock/fleet/access"
	"paddock/tenants/fault"
)

const bytesType = "application/octet-stream"

func (f *front) transfer(e *exchange) error {
	query, err := url.ParseQuery(e.request.URL.RawQuery)
	if err != nil {
		return fault.Invalidf("the query is malformed: percent-encode each value, with its ; and %% signs")
	}
	file := fileAt(query.Get(pathParam), query.Get(userParam))
	if e.request.Method != http.MethodPost {
		return f.download(e, file)
	}
	if err = f.upload(e, file); err != nil && e.request.Context().Err() == nil {
		e.body.discard()
	}
	return err
}

// span is the part of a file that a Range header asks for.
type span struct {
	from int64 // if negative, counted from the end
	last int64
}

var oneRange = regexp.MustCompile(`^bytes=(?:(\d{1,18})-(\d{0,18})|(-[1-9]\d{0,17}))$`)

// parseRange takes a single range. As HTTP allows, anything else gets the whole file.
func parseRange(header http.Header) (_ span, ok bool) {
	whole := span{0, math.MaxInt64}
	match := oneRange.FindStringSubmatch(header.Get("Range"))
	if match == nil || header.Get("If-Range") != "" {
		return whole, false
	}
	part := whole
	part.from, _ = strconv.ParseInt(cmp.Or(match[1], match[3]), 10, 64)
	if match[2] != "" {
		part.last, _ = strconv.ParseInt(match[2], 10, 64)
	}
	if part.last < part.from {
		return whole, false
	}
	return part, true
}

func (f *front) download(e *exchange, file access.File) error {
	part, partial := parseRange(e.request.Header)
	contents, err := f.Access.ReadFrom(e.request.Context(), e.target, file, part.from)
	if err != nil {
		return err
	}
	defer contents.Close()
	header, status, size := e.reply.Header(), http.StatusOK, contents.Size
	total := contents.Offset + contents.Size
	switch {
	case !partial:
	case part.from >= total || total == 0:
		header.Set("Content-Range", fmt.Sprintf("bytes */%d", total))
		return fault.New(fault.Invalid, codeWrongRange, "the file has only %d bytes", total)
	case part.from < 0 || contents.Offset == part.from: // an old agent knows no offsets
		last := min(part.last, total-1)
		status, size = http.StatusPartialContent, last-contents.Offset+1
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", contents.Offset, last, total))
	}
	describeDownload(header, path.Base(file.Path), e.host != "")
	// Every client accepts gzip among others. One that takes nothing else has asked for it.
	compress := !partial && e.request.Header.Get("Accept-Encoding") == "gzip"
	if compress {
		header.Set("Content-Encoding", "gzip")
	} else {
		header.Set("Content-Length", strconv.FormatInt(size, 10))
	}
	e.reply.WriteHeader(status)
	switch {
	case e.request.Method == http.MethodHead:
		return nil
	case compress:
		return copyCompressed(e.reply, contents)
	case size < contents.Size:
		_, err = io.CopyN(e.reply, contents, size)
	default:
		_, err = io.Copy(e.reply, contents)
	}
	return brokenDownload(err)
}

// describeDownload lets a browser show a file only on its sandbox's own origin.
func describeDownload(header http.Header, name string, ownOrigin bool) {
	kind, disposition := bytesType, "attachment"
	if ownOrigin {
		kind, disposition = cmp.Or(mime.TypeByExtension(path.Ext(name)), bytesType), "inline"
	}
	header.Set("Content-Type", kind)
	header.Set("Content-Disposition", mime.FormatMediaType(disposition, map[string]string{"filename": name}))
	header.Set("Accept-Ranges", "bytes")
}

func copyCompressed(to io.Writer, from io.Reader) error {
	packer, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // the level is valid
	if _, err := io.Copy(packer, from); err != nil {
		return brokenDownload(err)
	}
	return brokenDownload(packer.Close())
}

func brokenDownload(err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.Guest, "download_broken", "the download broke off").Because(err)
}
