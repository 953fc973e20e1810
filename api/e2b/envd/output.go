package envd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"syscall"
	"unicode/utf8"

	"paddock/fleet/access"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm/guestpb"
)

// maxReattaches is how often one stream is taken up again after its connection to a running sandbox broke.
const maxReattaches = 20

type processMessage struct {
	Event processEvent `json:"event"`
}

type processEvent struct {
	Start     *started `json:"start,omitempty"`
	Data      *data    `json:"data,omitempty"`
	End       *ended   `json:"end,omitempty"`
	Keepalive *empty   `json:"keepalive,omitempty"`
}

type started struct {
	PID uint32 `json:"pid"`
}

type data struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type ended struct {
	ExitCode int32  `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// output translates one process's events.
type output struct {
	process id.Process
	pty     bool
	send    func(processMessage) error

	offset         uint64
	stdout, stderr characters
	exited         bool
}

// follow sends a process's events to its end. The SDKs cannot resume a stream without a loss, so it does that for them.
func (f *front) follow(ctx context.Context, e *exchange, events *access.Stream[guestpb.Event], out *output) error {
	if err := out.send(processMessage{processEvent{Start: &started{events.First.GetStarted().GetPid()}}}); err != nil {
		events.Close()
		return err
	}
	for reattaches := 0; ; reattaches++ {
		err := out.copy(events)
		if !fault.Is(err, fault.Guest) || ctx.Err() != nil {
			return err
		}
		if stopped := f.Access.CheckRunning(ctx, e.target); stopped != nil || reattaches == maxReattaches {
			return cmp.Or(stopped, err)
		}
		if events, err = f.Access.Events(ctx, e.target, out.process, out.offset); err != nil {
			return err
		}
	}
}

func (o *output) copy(events *access.Stream[guestpb.Event]) error {
	defer events.Close()
	for {
		event, err := events.Next()
		switch {
		case o.exited: // reading the stream's end lets its connection be used again
			return nil
		case err == io.EOF: //nolint:errorlint // the fault for a broken stream can wrap it
			return fault.New(fault.Guest, "guest_unreachable", "the sandbox ended a command's output without its exit")
		case err == nil:
			err = o.translate(event)
		}
		if err != nil {
			return err
		}
	}
}

func (o *output) translate(event *guestpb.Event) error {
	o.offset = max(o.offset, event.GetOffset())
	switch exit := event.GetExit(); {
	case exit != nil:
		if err := cmp.Or(o.sendData(data{Stdout: o.stdout}), o.sendData(data{Stderr: o.stderr})); err != nil {
			return err
		}
		if exit.GetReason() == guestpb.ExitReason_EXIT_REASON_TIMEOUT {
			return errTimeout()
		}
		o.exited = true
		return o.send(processMessage{processEvent{End: endOf(exit)}})
	case event.GetGap() != nil && !o.pty:
		return o.sendData(data{Stderr: fmt.Appendf(nil, "\n[%d bytes of output were lost]\n", event.GetGap().GetBytes())})
	case o.pty:
		return o.sendData(data{PTY: event.GetStdout()})
	case event.GetStderr() != nil:
		return o.sendData(data{Stderr: o.stderr.whole(event.GetStderr())})
	default:
		return o.sendData(data{Stdout: o.stdout.whole(event.GetStdout())})
	}
}

func (o *output) sendData(d data) error {
	if len(d.Stdout)+len(d.Stderr)+len(d.PTY) == 0 {
		return nil
	}
	return o.send(processMessage{processEvent{Data: &d}})
}

// characters is the start of a UTF-8 character whose rest has yet to come. Older
// SDKs decode each message by itself, and would spoil one that two messages share.
type characters []byte

// whole returns what is held and then more, less an unfinished character at the end.
func (c *characters) whole(more []byte) []byte {
	if len(*c) > 0 {
		more = append(*c, more...)
	}
	*c = nil
	for i := len(more) - 1; i >= max(0, len(more)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(more[i]) {
			if !utf8.FullRune(more[i:]) {
				*c, more = append(*c, more[i:]...), more[:i]
			}
			break
		}
	}
	return more
}

var exitCauses = map[guestpb.ExitReason]string{
	guestpb.ExitReason_EXIT_REASON_OUT_OF_MEMORY: "the sandbox ran out of memory",
	guestpb.ExitReason_EXIT_REASON_DISK_FULL:     "the sandbox's disk is full",
	guestpb.ExitReason_EXIT_REASON_PROCESS_LIMIT: "the sandbox reached its limit on processes",
}

func endOf(exit *guestpb.Exit) *ended {
	end := &ended{ExitCode: exit.GetExitCode(), Exited: true, Status: fmt.Sprintf("exit status %d", exit.GetExitCode())}
	if signal := exit.GetSignal(); signal != 0 {
		end = &ended{ExitCode: -1, Status: "signal: " + syscall.Signal(signal).String()}
	}
	if cause := exitCauses[exit.GetReason()]; cause != "" {
		end.Error = end.Status + ": " + cause
	} else if end.ExitCode != 0 {
		end.Error = end.Status
	}
	return end
}
