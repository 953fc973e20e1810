package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"

	"paddock/api/wire"
)

const (
	keystrokeBytes    = 16 << 10
	endOfTransmission = 0x04
	// typeAhead is how many reads of Stdin wait for a socket, so that an error from it is noticed meanwhile.
	typeAhead = 256
)

// Terminal is Attach over one WebSocket, for a process that has a terminal and a person who types.
// It attaches again after a broken connection, with no output lost or repeated, unless that stays
// broken for [RetryWindow]. Input that was on its way at the break may be lost. The end of
// Stdin sends Ctrl-D, and any other error from it ends the call. After an error the process runs on.
func (c *Client) Terminal(ctx context.Context, sandbox, process string, stdio Stdio) (wire.Exit, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	t := &terminal{client: c, stdio: stdio, keys: make(chan []byte, typeAhead), retry: c.newRetrier(), end: cancel}
	if stdio.Stdin != nil {
		go t.readKeys(ctx)
	}
	for {
		socket, err := c.dial(ctx, get("sandboxes", sandbox, "processes", process, "terminal").with("offset", strconv.FormatInt(t.offset, 10)))
		if err == nil {
			var exit wire.Exit
			if exit, err = t.attend(ctx, socket); err == nil {
				return exit, nil
			}
		}
		if ctx.Err() == nil {
			err = t.retry.pause(ctx, err, 0)
		}
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if err != nil {
			return wire.Exit{}, err
		}
	}
}

// terminal is what lasts from one socket to the next.
type terminal struct {
	client *Client
	stdio  Stdio
	keys   chan []byte
	end    context.CancelCauseFunc
	retry  retrier
	offset int64
	size   *wire.PTY // the last that was asked for
}

func (t *terminal) readKeys(ctx context.Context) {
	for {
		keys := make([]byte, keystrokeBytes)
		n, err := t.stdio.Stdin.Read(keys)
		if keys = keys[:n]; errors.Is(err, io.EOF) {
			keys = append(keys, endOfTransmission)
		}
		if len(keys) > 0 {
			select {
			case t.keys <- keys:
			case <-ctx.Done():
				return
			}
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				t.end(err)
			}
			return
		}
	}
}

// attend uses one socket until the process exits or something fails.
func (t *terminal) attend(ctx context.Context, socket *websocket.Conn) (wire.Exit, error) {
	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer socket.CloseNow() //nolint:errcheck // it fails only if the socket is closed
	sending.Go(func() { t.send(ctx, socket) })
	for opened := time.Now(); ; {
		patience, stop := context.WithTimeout(ctx, t.client.maxSilence)
		kind, data, err := socket.Read(patience)
		stop()
		if err != nil {
			return wire.Exit{}, t.client.broken(err)
		}
		if kind == websocket.MessageBinary || time.Since(opened) > steadyAfter {
			t.retry = t.client.newRetrier()
		}
		if exit, err := t.take(kind, data); exit != nil || err != nil {
			return orZero(exit), err
		}
	}
}

func orZero[T any](value *T) (result T) {
	if value != nil {
		result = *value
	}
	return result
}

func (t *terminal) take(kind websocket.MessageType, data []byte) (_ *wire.Exit, err error) {
	if kind == websocket.MessageBinary {
		if t.offset += int64(len(data)); t.stdio.Stdout != nil {
			_, err = t.stdio.Stdout.Write(data)
		}
		return nil, err
	}
	var m wire.TerminalMessage
	if err := json.Unmarshal(data, &m); err != nil {
		return nil, fmt.Errorf("a message from %s is not Paddock's JSON: %w", t.client.url, err)
	}
	switch m.Type {
	case wire.EventGap:
		if t.offset += m.Bytes; t.stdio.OnGap != nil {
			t.stdio.OnGap(m.Bytes)
		}
	case wire.EventExit:
		return &wire.Exit{ExitCode: m.ExitCode, Reason: m.Reason}, nil
	case wire.EventError:
		return nil, &wire.Problem{Code: m.Code, Detail: m.Detail, Retryable: m.Retryable}
	}
	return nil, nil
}

// send leaves a failure for the reading side to report.
func (t *terminal) send(ctx context.Context, socket *websocket.Conn) {
	resize := func() error {
		data, _ := json.Marshal(wire.TerminalMessage{Type: wire.TerminalResize, Cols: t.size.Cols, Rows: t.size.Rows}) // it holds only strings and numbers
		return socket.Write(ctx, websocket.MessageText, data)
	}
	var err error
	if t.size != nil {
		err = resize()
	}
	for sizes := t.stdio.Resize; err == nil; {
		select {
		case <-ctx.Done():
			return
		case keys := <-t.keys:
			err = socket.Write(ctx, websocket.MessageBinary, keys)
		case size, open := <-sizes:
			if !open {
				sizes = nil
			} else if size.Cols > 0 && size.Rows > 0 {
				t.size = &size
				err = resize()
			}
		}
	}
}
