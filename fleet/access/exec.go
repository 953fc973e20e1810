package access

import (
	"cmp"
	"context"
	"io"
	"time"

	"connectrpc.com/connect"

	"paddock/fleet"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// The bounds of a command.
const (
	MaxCommandBytes    = 100 << 10 // a shell command, or one argument
	MaxExecOutputBytes = 1 << 20   // kept of each of stdout and stderr
	DefaultExecTimeout = 5 * time.Minute
	// execSlack is how long past a command's timeout its agent has to report the end.
	execSlack = time.Minute
)

// checkCommand refuses text that could not be passed to a program.
func checkCommand(request *guestpb.StartRequest) error {
	if (request.GetCommand() == "") == (len(request.GetArgv()) == 0) {
		return fault.Invalidf("give either command or argv")
	}
	for _, argument := range request.GetArgv() {
		if err := tenants.CheckText("an element of argv", argument, MaxCommandBytes); err != nil {
			return err
		}
	}
	return cmp.Or(
		tenants.CheckText("command", request.GetCommand(), MaxCommandBytes),
		tenants.CheckText("cwd", request.GetCwd(), guestpb.MaxPathBytes),
		checkUser(request.GetUser()),
		fleet.CheckEnv(request.GetEnv()))
}

func checkUser(user string) error { return tenants.CheckName("user", user, guestpb.MaxIDBytes) }

// Output is all that a command wrote, and how it ended.
type Output struct {
	Stdout    []byte        `json:"stdout"`
	Stderr    []byte        `json:"stderr"`
	Truncated bool          `json:"truncated"`
	Exit      *guestpb.Exit `json:"exit"`
}

// Exec runs a command to its end. It sets the request's ID, and its timeout if
// it has none. The command goes on if the caller hangs up.
func (s *Service) Exec(ctx context.Context, target Target, request *guestpb.StartRequest) (Output, error) {
	request.TimeoutMs = cmp.Or(request.GetTimeoutMs(), uint64(DefaultExecTimeout.Milliseconds()))
	v := visit{Target: target, action: "sandbox.exec", audited: true, repeatable: true, invalid: checkCommand(request)}
	var output Output
	var last *guestpb.Event // the call is made again if the sandbox moves
	return enter(ctx, s, v, func(ctx context.Context, agent *guestclient.Client, ref string) (_ Output, err error) {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(request.GetTimeoutMs())*time.Millisecond+execSlack)
		defer cancel()
		var events *connect.ServerStreamForClient[guestpb.Event]
		if request.Id = ref; last == nil {
			events, err = agent.Run(ctx, request)
		} else {
			events, err = agent.Attach(ctx, &guestpb.AttachRequest{Id: ref, Offset: last.GetOffset()})
		}
		if err != nil {
			return Output{}, err
		}
		defer events.Close()
		for events.Receive() { // to the stream's end, so that its connection can be used again
			last = events.Msg()
			output.add(last)
		}
		if output.Exit == nil {
			return Output{}, cmp.Or(events.Err(), io.ErrUnexpectedEOF)
		}
		return output, nil
	})
}

func (o *Output) add(event *guestpb.Event) {
	keep := func(kept, data []byte) []byte {
		room := MaxExecOutputBytes - len(kept)
		o.Truncated = o.Truncated || len(data) > room
		return append(kept, data[:min(len(data), room)]...)
	}
	o.Stdout, o.Stderr = keep(o.Stdout, event.GetStdout()), keep(o.Stderr, event.GetStderr())
	o.Truncated = o.Truncated || event.GetGap() != nil
	o.Exit = cmp.Or(o.Exit, event.GetExit())
}
