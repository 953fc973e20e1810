package qemu

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
)

const maxMessageBytes = 64 << 10

// errHungUp means that the monitor's connection has ended.
var errHungUp = errors.New("QEMU's monitor hung up")

// A monitor speaks QMP, for one caller at a time.
type monitor struct {
	conn    *net.UnixConn
	replies chan message  // holds the latest reply
	events  chan struct{} // has a token if a migration has changed state
	done    chan struct{}
}

type request struct {
	Execute   string          `json:"execute"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
	ID        string          `json:"id"`
}

type message struct {
	ID     string          `json:"id"`
	Event  string          `json:"event"`
	Return json.RawMessage `json:"return"`
	Error  *struct {
		Desc string `json:"desc"`
	} `json:"error"`
}

// A status is the answer to query-status or query-migrate.
type status struct {
	Status    string `json:"status"`
	ErrorDesc string `json:"error-desc"`
}

func dialMonitor(path string) (*monitor, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	}
	m := &monitor{conn: conn, replies: make(chan message, 1), events: make(chan struct{}, 1), done: make(chan struct{})}
	go m.read(conn)
	return m, nil
}

func (m *monitor) read(from io.Reader) {
	defer close(m.done)
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxMessageBytes)
	for lines.Scan() {
		var msg message
		switch {
		case json.Unmarshal(lines.Bytes(), &msg) != nil:
			// The end of a line that was meant for an earlier client.
		case msg.Event == "MIGRATION":
			replace(m.events, struct{}{})
		case msg.ID != "":
			replace(m.replies, msg)
		}
	}
}

// replace puts value in a channel of one place, of which we are the only sender.
func replace[T message | struct{}](c chan T, value T) {
	select {
	case <-c:
	default:
	}
	c <- value
}

// call runs a command, with JSON arguments and a descriptor if they are given.
// Replies come in order, so those to calls that were abandoned, by this process
// or an earlier one, come first and are passed over.
func (m *monitor) call(ctx context.Context, command, arguments string, file *os.File) (json.RawMessage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	id := rand.Text()
	line, err := json.Marshal(request{command, json.RawMessage(arguments), id})
	if err != nil {
		return nil, err
	}
	var rights []byte
	if file != nil {
		rights = syscall.UnixRights(int(file.Fd()))
	}
	deadline, _ := ctx.Deadline()
	_ = m.conn.SetWriteDeadline(deadline) // if it is closed, the write says so
	if _, _, err := m.conn.WriteMsgUnix(line, rights, nil); err != nil {
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	}
	for {
		select {
		case reply := <-m.replies:
			if reply.ID != id {
				continue
			} else if reply.Error != nil {
				return nil, fmt.Errorf("QEMU refused %s: %s", command, reply.Error.Desc)
			}
			return reply.Return, nil
		case <-m.done:
			return nil, errHungUp
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for QEMU's answer to %s: %w", command, ctx.Err())
		}
	}
}
