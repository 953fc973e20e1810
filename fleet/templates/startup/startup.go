// Package startup runs a template's start command and readiness check in a
// guest. Servers do that for builds, and workers for the platform's templates.
package startup

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"strings"
	"time"

	"paddock/tenants/fault"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

const (
	// LogFile holds, in the guest, what the start command writes.
	LogFile  = "/tmp/paddock-start.log"
	exitFile = "/tmp/paddock-start.exit"

	// ReadyTimeout is how long the readiness check has to succeed.
	ReadyTimeout = 10 * time.Minute
	readyPause   = 500 * time.Millisecond
	// settleTime is how long a start command with no check is watched for a failure.
	settleTime  = time.Second
	callTimeout = time.Minute

	tailBytes    = 16 << 10
	maxReadBytes = 64 << 20
	// maxQuoteBytes bounds the guest's words in a fault.
	maxQuoteBytes = 1000
)

// Commands are a template's, in a shell's language. Either may be empty.
// They are stored, so the JSON names never change.
type Commands struct {
	Start   string `json:"start,omitzero"`
	Ready   string `json:"ready,omitzero"`
	User    string `json:"user,omitzero"`
	Workdir string `json:"workdir,omitzero"`
	// Env is laid over the sandbox's variables.
	Env map[string]string `json:"-"`
}

// Launch leaves the start command running apart from the process that began it,
// so that it is in no list of processes and does not keep a sandbox from being idle.
func (c Commands) Launch(ctx context.Context, agent *guestclient.Client) error {
	if c.Start == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, path := range []string{LogFile, exitFile} { // an earlier boot's, which may be another user's
		_, _ = agent.Remove(ctx, &guestpb.RemoveRequest{Path: path, User: "root"})
	}
	// A shell has its background jobs ignore those two signals.
	script := "(trap - INT QUIT; (eval " + Quote(c.Start) + "); echo $? >" + exitFile + ") >" + LogFile + " 2>&1 </dev/null &"
	code, output, err := c.run(ctx, agent, script, callTimeout)
	if err == nil && code != 0 {
		return fault.New(fault.Invalid, "start_failed", "the start command could not be run: %s", quote(output))
	}
	return err
}

// Await repeats the readiness check until it succeeds. A start command that fails ends the wait.
func (c Commands) Await(ctx context.Context, agent *guestclient.Client) error {
	if c.Start+c.Ready == "" {
		return nil
	}
	deadline := time.Now().Add(ReadyTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(callTimeout))
	defer cancel()
	for pause := settleTime; ; pause = readyPause {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		var code int32
		var output []byte
		if c.Ready != "" {
			var err error
			if code, output, err = c.run(ctx, agent, c.Ready, max(time.Until(deadline), time.Second)); err != nil {
				return err
			}
		}
		if exit := strings.TrimSpace(string(tail(ctx, agent, exitFile))); c.Start != "" && exit != "" && exit != "0" {
			return fault.New(fault.Invalid, "start_failed", "the start command ended with code %.8s: %s", quote([]byte(exit)), quote(Log(ctx, agent)))
		}
		if code == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fault.New(fault.Invalid, "never_ready", "the readiness check still ended with code %d after %s: %s", code, ReadyTimeout, quote(output))
		}
	}
}

// Log returns the end of what the start command has written, if it can be read.
func Log(ctx context.Context, agent *guestclient.Client) []byte { return tail(ctx, agent, LogFile) }

func tail(ctx context.Context, agent *guestclient.Client, path string) []byte {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, size, err := agent.ReadFile(ctx, path, "root")
	if err != nil {
		return nil
	}
	defer body.Close()
	_, _ = io.CopyN(io.Discard, body, min(max(size-tailBytes, 0), maxReadBytes))
	data, _ := io.ReadAll(io.LimitReader(body, tailBytes))
	return data
}

// run returns a command's exit code and the end of its output.
func (c Commands) run(ctx context.Context, agent *guestclient.Client, command string, timeout time.Duration) (code int32, output []byte, err error) {
	events, err := agent.Run(ctx, &guestpb.StartRequest{
		Id: "startup-" + rand.Text(), Command: command, User: c.User, Cwd: c.Workdir, Env: c.Env, TimeoutMs: uint64(timeout.Milliseconds()),
	})
	if err != nil {
		return 0, nil, err
	}
	defer events.Close()
	var exit *guestpb.Exit
	for events.Receive() {
		event := events.Msg()
		output = append(append(output, event.GetStdout()...), event.GetStderr()...)
		output, exit = output[max(len(output)-maxQuoteBytes, 0):], cmp.Or(exit, event.GetExit())
	}
	if exit == nil {
		return 0, nil, cmp.Or(events.Err(), io.ErrUnexpectedEOF)
	}
	return exit.GetExitCode(), output, nil
}

// quote makes the end of a guest's output one line of text.
func quote(output []byte) string {
	text := strings.ToValidUTF8(string(output[max(len(output)-maxQuoteBytes, 0):]), "")
	return cmp.Or(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || (r >= 0x7f && r < 0xa0) }), " "), "it wrote nothing")
}

// Quote spells words as a shell command that has exactly those arguments.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
