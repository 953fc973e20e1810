// Package guesttest drives an agent from tests, failing them on any surprise.
package guesttest

import (
	"context"
	"crypto/rand"
	"io"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// patience bounds a wait for something that must happen, even in a starved VM.
const patience = 4 * time.Minute

// Agent is a client that belongs to one test.
type Agent struct {
	*guestclient.Client
	T   *testing.T
	Ctx context.Context
}

// New wraps a client for a test.
func New(t *testing.T, client *guestclient.Client) Agent {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return Agent{client, t, ctx}
}

// Must fails the test on an error.
func (a Agent) Must(err error) {
	a.T.Helper()
	if err != nil {
		a.T.Fatal(err)
	}
}

// Refused checks that err has the given cause.
func (a Agent) Refused(err error, cause guestpb.Cause) {
	a.T.Helper()
	if got := guestpb.CauseOf(err); got != cause {
		a.T.Errorf("got %v (%v), want %v", got, err, cause)
	}
}

// Equal checks some text.
func (a Agent) Equal(got, want string) {
	a.T.Helper()
	if got != want {
		a.T.Errorf("got %.400q (%d bytes), want %.400q (%d bytes)", got, len(got), want, len(want))
	}
}

// Eventually waits until a condition holds.
func (a Agent) Eventually(what string, holds func() bool) {
	a.T.Helper()
	for !holds() {
		select {
		case <-a.Ctx.Done():
			a.T.Fatalf("gave up waiting until %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Session is a stream of a process's events, and what it has delivered so far.
type Session struct {
	ID             string
	PID            uint32
	Stdout, Stderr strings.Builder
	Gaps, Offset   uint64
	Exit           *guestpb.Exit

	agent  Agent
	stream *connect.ServerStreamForClient[guestpb.Event]
}

// Open runs a request, with a random id if it has none.
func (a Agent) Open(req *guestpb.StartRequest) *Session {
	a.T.Helper()
	if req.GetId() == "" {
		req.Id = rand.Text()
	}
	s := &Session{ID: req.GetId(), agent: a}
	s.begin(a.Run(a.Ctx, req))
	return s
}

// Follow attaches to a process from the beginning.
func (a Agent) Follow(id string) *Session {
	a.T.Helper()
	s := &Session{ID: id, agent: a}
	s.Resume(a)
	return s
}

// Shell runs a script that must succeed, and returns its trimmed output.
func (a Agent) Shell(script string) string {
	a.T.Helper()
	s := a.Open(&guestpb.StartRequest{Command: script}).Ends(0, guestpb.ExitReason_EXIT_REASON_EXITED)
	return strings.TrimSpace(s.Stdout.String())
}

// Resume attaches again, through any agent, just after the last event.
func (s *Session) Resume(a Agent) {
	a.T.Helper()
	s.agent = a
	s.begin(a.Attach(a.Ctx, &guestpb.AttachRequest{Id: s.ID, Offset: s.Offset}))
}

func (s *Session) begin(stream *connect.ServerStreamForClient[guestpb.Event], err error) {
	s.agent.T.Helper()
	s.agent.Must(err)
	s.stream = stream
	s.agent.T.Cleanup(func() { stream.Close() })
	if s.PID = s.next().GetStarted().GetPid(); s.PID == 0 {
		s.agent.T.Fatalf("the first event is %v", stream.Msg())
	}
}

// Cut hangs up.
func (s *Session) Cut() { s.stream.Close() }

// next takes one event, and checks that its offset follows from the one before.
func (s *Session) next() *guestpb.Event {
	t := s.agent.T
	t.Helper()
	if !s.stream.Receive() {
		t.Fatalf("the stream ended: %v\nstdout: %.400s\nstderr: %.400s", s.stream.Err(), &s.Stdout, &s.Stderr)
	}
	event := s.stream.Msg()
	s.Stdout.Write(event.GetStdout())
	s.Stderr.Write(event.GetStderr())
	s.Gaps += event.GetGap().GetBytes()
	s.Offset, s.Exit = event.GetOffset(), event.GetExit()
	if seen := s.Gaps + uint64(s.Stdout.Len()+s.Stderr.Len()); seen != s.Offset {
		t.Fatalf("the offset is %d after %d bytes", s.Offset, seen)
	}
	return event
}

// Until reads until stdout holds some text.
func (s *Session) Until(text string) *Session {
	s.agent.T.Helper()
	for !strings.Contains(s.Stdout.String(), text) {
		s.next()
	}
	return s
}

// Wait reads to the exit, which must be the last event.
func (s *Session) Wait() *Session {
	s.agent.T.Helper()
	for s.Exit == nil {
		s.next()
	}
	if s.stream.Receive() {
		s.agent.T.Fatalf("%v follows the exit", s.stream.Msg())
	}
	s.agent.Must(s.stream.Err())
	return s
}

// Ends is Wait, with a check of the exit.
func (s *Session) Ends(code int32, reason guestpb.ExitReason) *Session {
	s.agent.T.Helper()
	if s.Wait(); s.Exit.GetExitCode() != code || s.Exit.GetReason() != reason {
		s.agent.T.Fatalf("got %v, want %d and %v\nstdout: %.400s\nstderr: %.400s", s.Exit, code, reason, &s.Stdout, &s.Stderr)
	}
	return s
}

// Type sends input.
func (s *Session) Type(text string) *Session {
	s.agent.T.Helper()
	_, err := s.agent.Input(s.agent.Ctx, &guestpb.InputRequest{Id: s.ID, Data: []byte(text)})
	s.agent.Must(err)
	return s
}

// Kill kills the process's tree.
func (s *Session) Kill() *Session {
	s.agent.T.Helper()
	_, err := s.agent.Kill(s.agent.Ctx, &guestpb.KillRequest{Id: s.ID})
	s.agent.Must(err)
	return s
}

// Put writes a file as the default user.
func (a Agent) Put(path, text string) *guestpb.Entry {
	a.T.Helper()
	entry, err := a.WriteFile(a.Ctx, path, "", 0, strings.NewReader(text))
	a.Must(err)
	return entry
}

// Get reads a file as the default user.
func (a Agent) Get(path string) string {
	a.T.Helper()
	body, size, err := a.ReadFile(a.Ctx, path, "")
	a.Must(err)
	defer body.Close()
	data, err := io.ReadAll(body)
	a.Must(err)
	if int64(len(data)) != size {
		a.T.Fatalf("read %d bytes of a file of %d", len(data), size)
	}
	return string(data)
}

// State returns the agent's status.
func (a Agent) State() *guestpb.StatusResponse {
	a.T.Helper()
	status, err := a.Status(a.Ctx, &guestpb.StatusRequest{})
	a.Must(err)
	return status
}

// Changes is a watch that has started.
type Changes struct {
	*connect.ServerStreamForClient[guestpb.WatchEvent]
	t *testing.T
}

// StartWatch starts a watch as the default user.
func (a Agent) StartWatch(path string, recursive bool) Changes {
	a.T.Helper()
	stream, err := a.Watch(a.Ctx, &guestpb.WatchRequest{Path: path, Recursive: recursive})
	a.Must(err)
	a.T.Cleanup(func() { stream.Close() })
	if !stream.Receive() || stream.Msg().GetType() != guestpb.WatchEventType_WATCH_EVENT_TYPE_STARTED {
		a.T.Fatalf("the watch began with %v, %v", stream.Msg(), stream.Err())
	}
	return Changes{stream, a.T}
}

// Until reads up to an event such as "CREATE a/b", and returns all that it read.
func (c Changes) Until(want string) (seen []string) {
	c.t.Helper()
	for c.Receive() {
		kind := strings.TrimPrefix(c.Msg().GetType().String(), "WATCH_EVENT_TYPE_")
		if kind == "KEEPALIVE" {
			continue
		}
		seen = append(seen, strings.TrimSpace(kind+" "+c.Msg().GetName()))
		if seen[len(seen)-1] == want {
			return seen
		}
	}
	c.t.Fatalf("the watch ended (%v) without %q, after %q", c.Err(), want, seen[max(0, len(seen)-20):])
	return nil
}
