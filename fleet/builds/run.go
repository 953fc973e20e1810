package builds

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"time"

	"connectrpc.com/connect"

	"paddock/tenants/fault"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// maxSilence is how long a running step's stream may lack even keep-alives.
const maxSilence = 12 * guestpb.KeepaliveInterval

// run carries out a RUN. What it leaves running is killed, as in Docker.
func (a *attempt) run(ctx context.Context, agent *guestclient.Client, step action) error {
	streamCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(maxSilence, cancel)
	defer silence.Stop()
	process := "step-" + rand.Text()
	events, err := agent.Run(streamCtx, &guestpb.StartRequest{
		Id: process, Command: step.command, Argv: step.Argv, Env: envMap(step.Env), User: step.User, Cwd: step.Workdir,
	})
	if err != nil {
		return err
	}
	defer events.Close()
	var exit *guestpb.Exit
	output := a.out.output(a.step)
	for events.Receive() {
		silence.Reset(maxSilence)
		output.write(events.Msg().GetStdout())
		output.write(events.Msg().GetStderr())
		exit = cmp.Or(exit, events.Msg().GetExit())
	}
	output.end(exit == nil || exit.GetExitCode() != 0)
	switch {
	case exit == nil:
		return cmp.Or[error](events.Err(), connect.NewError(connect.CodeUnavailable, io.ErrUnexpectedEOF))
	case exit.GetExitCode() != 0:
		return fault.New(fault.Invalid, "step_failed", "it ended with code %d%s", exit.GetExitCode(), exitHints[exit.GetReason()])
	}
	if _, err := agent.Kill(streamCtx, &guestpb.KillRequest{Id: process}); guestpb.CauseOf(err) != guestpb.Cause_CAUSE_NO_SUCH_PROCESS {
		return err
	}
	return nil
}

// warmUp brings the shell into the snapshot's page cache, from which a step may have driven it. The image need not have one.
func warmUp(ctx context.Context, agent *guestclient.Client) {
	ctx, cancel := context.WithTimeout(ctx, guestpb.KeepaliveInterval)
	defer cancel()
	events, err := agent.Run(ctx, &guestpb.StartRequest{Id: "warm-up-" + rand.Text(), Command: "echo ready", User: rootUser})
	if err != nil {
		return
	}
	defer events.Close()
	for events.Receive() && events.Msg().GetExit() == nil { //nolint:revive // the output is of no use
	}
}

const diskHint = "; the disk is full, so give the build a larger disk_mib"

var exitHints = map[guestpb.ExitReason]string{
	guestpb.ExitReason_EXIT_REASON_OUT_OF_MEMORY: "; it ran out of memory, so give the build a larger memory_mib",
	guestpb.ExitReason_EXIT_REASON_DISK_FULL:     diskHint,
	guestpb.ExitReason_EXIT_REASON_PROCESS_LIMIT: "; it reached the limit on processes",
}

// explainGuest tells an agent's refusal, which is the recipe's fault, from its silence.
func explainGuest(err error) error {
	failure, ok := errors.AsType[*connect.Error](err)
	if _, explained := errors.AsType[*fault.Error](err); explained || !ok {
		return err
	}
	switch cause := guestpb.CauseOf(err); cause {
	case guestpb.Cause_CAUSE_UNSPECIFIED:
		return fault.New(fault.Guest, "build_sandbox_lost", "the build's sandbox stopped answering").Because(err)
	case guestpb.Cause_CAUSE_DISK_FULL:
		return fault.New(fault.Invalid, "step_failed", "%s%s", clean(failure.Message()), diskHint)
	default:
		return fault.New(fault.Invalid, "step_failed", "%s", clean(failure.Message()))
	}
}

// needsDefaultUser reports whether a step names the default user, which may not have been added yet.
func (a action) needsDefaultUser() bool {
	names := func(owner string) bool { return strings.Split(owner, ":")[0] == guestpb.DefaultUser }
	return names(a.User) || (a.Copy != nil && names(a.Copy.Chown))
}
