package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"paddock/api/wire"
)

var errEventTooLarge = fmt.Errorf("the server sent an event of over %d bytes", MaxEventBytes)

// sseEvent is one server-sent event. One with no name stands for a keep-alive.
type sseEvent struct {
	id   string // the last that the stream has given
	name string
	data []byte
}

func (e sseEvent) decode(into any) error {
	if err := json.Unmarshal(e.data, into); err != nil {
		return fmt.Errorf("the server sent a malformed %s event: %w", e.name, err)
	}
	return nil
}

// sseReader parses a text/event-stream whose lines end in LF or CRLF.
type sseReader struct {
	lines   *bufio.Reader
	limit   int // of a line, and of an event's data
	line    []byte
	pending sseEvent
}

func newSSEReader(r io.Reader, limit int) *sseReader {
	return &sseReader{lines: bufio.NewReader(r), limit: limit}
}

// next returns the next event. One that the stream's end cuts short is dropped.
func (r *sseReader) next() (sseEvent, error) {
	for {
		line, err := r.readLine()
		switch {
		case err != nil:
			return sseEvent{}, err
		case len(line) == 0:
			event := r.pending
			r.pending = sseEvent{id: event.id}
			if event.data != nil {
				event.name, event.data = cmp.Or(event.name, "message"), event.data[:len(event.data)-1]
				return event, nil
			}
		case line[0] == ':':
			return sseEvent{}, nil
		default:
			if r.addField(line); len(r.pending.data) > r.limit {
				return sseEvent{}, errEventTooLarge
			}
		}
	}
}

func (r *sseReader) addField(line []byte) {
	field, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(field) {
	case "event":
		r.pending.name = string(value)
	case "data":
		r.pending.data = append(append(r.pending.data, value...), '\n')
	case "id":
		if id := string(value); !strings.ContainsFunc(id, func(r rune) bool { return r < ' ' || r == 0x7f }) {
			r.pending.id = id // it goes back in a header
		}
	}
}

// readLine's result is valid until the next call.
func (r *sseReader) readLine() ([]byte, error) {
	r.line = r.line[:0]
	for {
		part, err := r.lines.ReadSlice('\n')
		r.line = append(r.line, part...)
		switch {
		case len(r.line) > r.limit:
			return nil, errEventTooLarge
		case err == nil:
			return bytes.TrimSuffix(r.line[:len(r.line)-1], []byte("\r")), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
}

// openEvents opens one connection to an event stream.
func (c *Client) openEvents(ctx context.Context, r request) (*reply, error) {
	r.header.Set("Accept", "text/event-stream")
	var stream *reply
	err := c.do(ctx, r, func(body *reply) error {
		stream, body.patience = body, c.maxSilence
		return nil
	})
	return stream, err
}

// readEvents yields a stream's events, then closes it. It always ends with an
// error: the problem in an error event, or what broke the connection.
func (c *Client) readEvents(stream io.ReadCloser) iter.Seq2[sseEvent, error] {
	return func(yield func(sseEvent, error) bool) {
		defer stream.Close()
		events := newSSEReader(stream, MaxEventBytes)
		for {
			event, err := events.next()
			switch {
			case errors.Is(err, io.EOF):
				err = &ConnectionError{URL: c.url, Err: io.ErrUnexpectedEOF}
			case event.name == wire.EventError:
				problem := new(wire.Problem)
				if err = event.decode(problem); err == nil {
					err = problem
				}
			}
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}
