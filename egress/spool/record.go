package spool

import (
	"encoding/binary"
	"hash/crc32"
	"time"
)

// fileHeader starts each file, and carries the version of its format. Records
// follow: a length, a checksum, then an entry's numbers and texts. A secret's
// use costs two of them, which is why they are not JSON.
const (
	fileHeader  = "paddock egress spool 1\n"
	frameBytes  = 8
	flagPending = 1
	flagReport  = 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (e *Entry) texts() [10]*string {
	return [...]*string{
		&e.ID, (*string)(&e.Sandbox), (*string)(&e.Kind), &e.Host, &e.Method, &e.Path,
		(*string)(&e.Decision), &e.Rule, &e.Reason, &e.Profile,
	}
}

func appendRecord(b []byte, e *Entry) []byte {
	start := len(b)
	b = append(b, make([]byte, frameBytes)...)
	var flags int64
	if e.Pending {
		flags |= flagPending
	}
	if e.ReportOnly {
		flags |= flagReport
	}
	for _, n := range [...]int64{flags, e.Time.UnixNano(), int64(e.Port), int64(e.Status), e.BytesSent, e.BytesReceived, e.Dropped} {
		b = binary.AppendVarint(b, n)
	}
	for _, text := range e.texts() {
		b = appendText(b, *text)
	}
	for _, name := range e.Secrets {
		b = appendText(b, name)
	}
	body := b[start+frameBytes:]
	binary.LittleEndian.PutUint32(b[start:], uint32(len(body)))
	binary.LittleEndian.PutUint32(b[start+4:], crc32.Checksum(body, castagnoli))
	return b
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendVarint(b, int64(len(text))), text...)
}

// readRecords returns the entries in data, and how many bytes were no record:
// the end of a write that a crash or a full disk cut short, or damage.
func readRecords(data []byte) (entries []Entry, skipped int) {
	for len(data) > 0 {
		e, size := readRecord(data)
		if size == 0 {
			data, skipped = data[1:], skipped+1
			continue
		}
		entries, data = append(entries, e), data[size:]
	}
	return entries, skipped
}

func readRecord(data []byte) (e Entry, size int) {
	if len(data) < frameBytes {
		return e, 0
	}
	size = frameBytes + int(binary.LittleEndian.Uint32(data))
	if size > len(data) || crc32.Checksum(data[frameBytes:size], castagnoli) != binary.LittleEndian.Uint32(data[4:]) {
		return e, 0
	}
	r := fields{rest: data[frameBytes:size]}
	r.all = string(r.rest)
	flags := r.number()
	e.Pending, e.ReportOnly = flags&flagPending != 0, flags&flagReport != 0
	e.Time = time.Unix(0, r.number())
	e.Port, e.Status = int(r.number()), int(r.number())
	e.BytesSent, e.BytesReceived, e.Dropped = r.number(), r.number(), r.number()
	for _, text := range e.texts() {
		*text = r.text()
	}
	for len(r.rest) > 0 && !r.broken {
		e.Secrets = append(e.Secrets, r.text())
	}
	if r.broken {
		return Entry{}, 0
	}
	return e, size
}

type fields struct {
	all    string // the record, of which each text is a slice
	rest   []byte
	broken bool
}

func (r *fields) number() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.broken = true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *fields) text() string {
	n := r.number()
	if n < 0 || n > int64(len(r.rest)) {
		r.broken = true
		return ""
	}
	text := r.all[len(r.all)-len(r.rest):][:n]
	r.rest = r.rest[n:]
	return text
}
