package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"paddock/egress/policy"
	"paddock/egress/spool"
)

// A reply is the guest's side of one exchange, in either version of HTTP.
type reply interface {
	// proceed tells a guest that expects it to send its body.
	proceed() error
	// start gives the head. A length of -1 is unknown.
	start(status int, header http.Header, length int64)
	io.Writer
	flush() error
	finish(trailer http.Header) error
	// abort ends a write that waits. It may be called from any goroutine.
	abort()
}

// An exchange is one request and its response.
type exchange struct {
	session *Session
	state   *state
	asked   policy.Request
	body    *upload
	reply   reply
	entry   spool.Entry

	secrets      []string // the names of those injected
	begun        bool     // the recorder has their use
	announcement *time.Timer
	scrubbing    bool
	window       *window // set while a Range is being served through the scrubber
	started      bool    // the guest has been given a head
}

var errTooManyRequests = refuse(http.StatusTooManyRequests, fmt.Sprintf("the sandbox has %d requests in flight, which is the limit", MaxRequests))

// exchange serves one request, and reports whether the reply was complete.
func (in *inspection) exchange(ctx context.Context, r *http.Request, body *upload, w reply) bool {
	s := in.session
	in.requested.Store(true)
	x := &exchange{session: s, state: s.state.Load(), body: body, reply: w}
	var err error
	var d policy.Decision
	if x.asked, err = in.read(r); err == nil {
		if d = x.state.policy.Request(x.asked); !d.Allow {
			err = &refusal{Decision: d, status: http.StatusForbidden}
		}
	}
	x.entry = s.entry(x.state, spool.HTTP, x.asked.Target, d)
	x.entry.Method, x.entry.Path = x.asked.Method, x.asked.Path
	if err != nil {
		return x.conclude(err)
	}
	if !s.requests.take(MaxRequests) {
		return x.conclude(errTooManyRequests)
	}
	defer s.requests.free()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := x.flow(d.Inject, func() {
		if ctx.Err() == nil { // or the connection may have gone on to another request
			cancel()
			w.abort()
		}
	})
	if err := s.track(f, x.state); err != nil {
		return x.conclude(err)
	}
	defer s.untrack(f)
	return x.conclude(x.forward(ctx, r, d.Inject))
}

// reject answers something that could not be read as a request.
func (in *inspection) reject(w reply, bad *refusal) bool {
	s := in.session
	in.requested.Store(true)
	x := &exchange{session: s, state: s.state.Load(), body: new(upload), reply: w}
	x.entry = s.entry(x.state, spool.HTTP, in.target, bad.Decision)
	return x.conclude(bad)
}

func (x *exchange) flow(inject *policy.Injection, end func()) *flow {
	f := &flow{end: end, permitted: func(p *policy.Policy) bool {
		d := p.Request(x.asked)
		return d.Allow && d.Inject.Includes(inject)
	}}
	if len(inject.Secrets()) > 0 {
		f.secretsStand = func(c *secretCache) bool { return c.stand(inject.Secrets(), x.asked.Name) }
	}
	return f
}

func (x *exchange) forward(ctx context.Context, r *http.Request, inject *policy.Injection) error {
	s := x.session
	expects := x.body.from != nil && r.ProtoAtLeast(1, 1) && strings.EqualFold(r.Header.Get("Expect"), "100-continue")
	out := outgoing(r, x.asked, x.body)
	if err := x.inject(ctx, out.Header, inject); err != nil {
		return err
	}
	if x.scrubbing = x.state.policy.UsesSecrets() || s.scrubber.Longest() > 0; x.scrubbing {
		x.askForReadable(out)
	}
	if expects {
		if err := x.reply.proceed(); err != nil {
			return err
		}
	}
	response, err := s.origins.send(ctx, call{
		state: x.state, key: originKey{x.asked.Target, x.asked.TLS}, request: out, body: x.body,
		http2: r.ProtoMajor == 2, before: x.beforeSending,
	})
	if err != nil {
		return err
	}
	defer response.close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return x.carryWebSocket(out, response)
	}
	return x.respond(response)
}

// beforeSending is called once there is a verified connection, and again before a retry.
func (x *exchange) beforeSending(to netip.AddrPort) error {
	s := x.session
	if d := x.state.policy.Address(to); d.ReportOnly {
		if len(x.secrets) > 0 { // reporting never sends a secret where enforcing would not
			return &refusal{Decision: policy.Decision{Rule: d.Rule, Reason: d.Reason}, status: http.StatusForbidden}
		}
		decide(&x.entry, d)
	}
	if x.begun || x.announcement != nil {
		return nil
	}
	if len(x.secrets) == 0 {
		x.announcement = s.announce(x.entry)
		return nil
	}
	e := x.entry
	e.Secrets = x.secrets
	if err := s.gateway.config.Recorder.Begin(e); err != nil {
		return s.unavailable("", err)
	}
	x.entry, x.begun = e, true
	return nil
}

// conclude tells the guest of an error if it still can, and records the exchange.
func (x *exchange) conclude(err error) (complete bool) {
	complete = err == nil
	if err != nil {
		status, reason := fail(&x.entry, err)
		if !x.started {
			complete = x.explain(status, reason) == nil
		}
	}
	x.entry.BytesSent += x.body.bytes.Load()
	if x.announcement != nil {
		x.announcement.Stop()
	}
	if x.begun {
		x.session.gateway.config.Recorder.Finish(x.entry)
	} else {
		x.session.record(x.entry)
	}
	return complete
}

func (x *exchange) explain(status int, reason string) error {
	e := &x.entry
	verb := "could not complete"
	if e.Decision == spool.Deny && !e.ReportOnly {
		verb = "refused"
	}
	text := fmt.Sprintf("Paddock's egress gateway %s this request.\nhost: %s\nport: %d\nreason: %s\nrule: %s\nprofile: %s\n",
		verb, e.Host, e.Port, reason, e.Rule, e.Profile)
	e.Status = status
	x.reply.start(status, http.Header{
		"Content-Type": {"text/plain; charset=utf-8"}, "Cache-Control": {"no-store"}, "Paddock-Egress": {verb},
	}, int64(len(text)))
	if x.asked.Method != http.MethodHead {
		if _, err := io.WriteString(x.reply, text); err != nil {
			return err
		}
	}
	return x.reply.finish(nil)
}
