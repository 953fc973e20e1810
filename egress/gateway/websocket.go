package gateway

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"paddock/egress/gateway/scrub"
)

const (
	frameFinal        = 0x80
	frameReserved     = 0x70
	frameOpcode       = 0x0f
	frameControl      = 0x08
	frameMasked       = 0x80
	frameLength16     = 126
	frameLength64     = 127
	maxControlPayload = 125

	errBadFrame = replyError("the origin sent a WebSocket frame that cannot be checked for secrets")
)

func (x *exchange) carryWebSocket(out *http.Request, r response) error {
	c, ok := x.reply.(*http1)
	if !ok || out.Header["Upgrade"] == nil || !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return replyError("the origin switched to a protocol that was not asked for")
	}
	c.watch.stop()
	x.cleanHeader(r.Header)
	r.Header["Connection"], r.Header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	x.entry.Status, x.started = r.StatusCode, true
	c.start(r.StatusCode, r.Header, -1)

	sent := make(chan int64)
	go func() {
		n, _ := io.Copy(r.from.stream, c.in)
		r.from.close()
		sent <- n
	}()
	var err error
	if x.scrubbing {
		err = x.copyFrames(r)
	} else {
		err = x.copyBody(c, r.from.in, r)
	}
	_ = c.flush()
	r.from.close()
	_ = c.conn.SetReadDeadline(time.Now())
	x.entry.BytesSent = <-sent
	if holds[replyError](err) {
		return err
	}
	return nil // either side may simply leave
}

// copyFrames scrubs the origin's messages, across their fragments. A frame
// keeps its shape unless it is larger than the buffer.
func (x *exchange) copyFrames(r response) error {
	buffer := copyBuffers.Get().(*[copyBytes]byte)
	defer copyBuffers.Put(buffer)
	from, set := r.from.in, &x.session.scrubber
	frames := frameWriter{to: x.reply, stream: set.Stream(x.asked.Host())}
	for {
		_ = x.flushBeforeWait(r) // over HTTP/1 it cannot fail
		flags, remaining, err := readFrameHead(from)
		if err != nil {
			return err
		}
		for first := true; first || remaining > 0; first = false {
			_ = x.flushBeforeWait(r)
			payload := buffer[:min(remaining, copyBytes)]
			if _, err := io.ReadFull(from, payload); err != nil {
				return err
			}
			remaining -= uint64(len(payload))
			x.entry.BytesReceived += int64(len(payload))
			if flags&frameControl != 0 {
				set.Bytes(payload)
				err = frames.write(flags, payload)
			} else {
				err = frames.writeData(flags, payload, remaining == 0)
			}
			if err != nil {
				return err
			}
			flags &^= frameOpcode
		}
	}
}

func readFrameHead(from *bufio.Reader) (flags byte, length uint64, err error) {
	var head [8]byte
	if _, err := io.ReadFull(from, head[:2]); err != nil {
		return 0, 0, err
	}
	flags, length = head[0], uint64(head[1])
	if flags&frameReserved != 0 || length&frameMasked != 0 || flags&frameControl != 0 && length > maxControlPayload {
		return 0, 0, errBadFrame
	}
	switch length {
	case frameLength16:
		_, err = io.ReadFull(from, head[:2])
		length = uint64(binary.BigEndian.Uint16(head[:]))
	case frameLength64:
		_, err = io.ReadFull(from, head[:])
		length = binary.BigEndian.Uint64(head[:])
	}
	return flags, length, err
}

type frameWriter struct {
	to     io.Writer
	stream *scrub.Stream
}

func (w frameWriter) writeData(flags byte, payload []byte, endsFrame bool) error {
	ready := w.stream.Next(payload)
	if endsFrame && flags&frameFinal != 0 {
		return w.write(flags, append(ready, w.stream.End()...))
	}
	return w.write(flags&^frameFinal, ready)
}

func (w frameWriter) write(flags byte, payload []byte) error {
	head := []byte{flags, byte(len(payload))}
	if len(payload) > math.MaxUint16 {
		head = binary.BigEndian.AppendUint64([]byte{flags, frameLength64}, uint64(len(payload)))
	} else if len(payload) >= frameLength16 {
		head = binary.BigEndian.AppendUint16([]byte{flags, frameLength16}, uint16(len(payload)))
	}
	_, headErr := w.to.Write(head)
	_, err := w.to.Write(payload)
	return errors.Join(headErr, err)
}
