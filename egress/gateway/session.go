package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"paddock/egress/gateway/scrub"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/tenants/id"
)

// socketRetry is the pause after an accept or a read has failed, as for want of descriptors.
const socketRetry = 100 * time.Millisecond

// A Session is the gateway of one sandbox. An idle one is two goroutines.
type Session struct {
	gateway *Gateway
	sandbox id.Sandbox
	tcp     net.Listener
	dns     net.PacketConn
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	state atomic.Pointer[state]
	mu    sync.Mutex // orders changes of state with additions to flows
	flows map[*flow]struct{}

	connections, requests, lookups      slots
	connectRate, lookupRate, secretRate *rate.Limiter

	sent     atomic.Int64
	warnings rate.Sometimes
	names    names
	origins  pool
	scrubber scrub.Set
}

// A state is the rules in force at one time.
type state struct {
	policy  *policy.Policy
	secrets *secretCache
}

// A flow is something under way that a change of rules may have to end.
type flow struct {
	// permitted is nil if no policy forbids the flow as a whole.
	permitted func(*policy.Policy) bool
	// secretsStand, if set, reports whether the secrets that the flow used may still be.
	secretsStand func(*secretCache) bool
	// end must not wait, and may be called more than once.
	end func()
}

// slots counts things in use against a limit.
type slots struct{ used atomic.Int32 }

func (s *slots) take(limit int32) bool {
	if s.used.Add(1) > limit {
		s.free()
		return false
	}
	return true
}

func (s *slots) free() { s.used.Add(-1) }

// Serve starts a sandbox's session, which owns the two sockets from then on. All
// of the guest's TCP must be redirected to the first, and its UDP port 53 to the second.
func (g *Gateway) Serve(sandbox id.Sandbox, tcp net.Listener, dns net.PacketConn, rules Rules) *Session {
	s := &Session{
		gateway: g, sandbox: sandbox, tcp: tcp, dns: dns, flows: map[*flow]struct{}{},
		connectRate: rate.NewLimiter(ConnectionsPerSecond, burstSeconds*ConnectionsPerSecond),
		lookupRate:  rate.NewLimiter(LookupsPerSecond, burstSeconds*LookupsPerSecond),
		secretRate:  rate.NewLimiter(secretFailuresPerSecond, burstSeconds*secretFailuresPerSecond),
	}
	s.origins.session, s.warnings.Interval = s, time.Second
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.Set(rules)
	s.spawn(s.accept)
	s.spawn(s.serveDNS)
	return s
}

// Set returns once the rules are in force: later requests use them, and what
// their policy forbids has been closed. Streams that were opened with a secret
// that has since been withdrawn are closed as soon as it has been asked for again.
func (s *Session) Set(rules Rules) {
	next := &state{policy: cmp.Or(rules.Policy, s.gateway.closed)}
	s.mu.Lock()
	old := s.state.Load()
	rotated := old == nil || old.secrets.version != rules.SecretsVersion
	if rotated {
		next.secrets = &secretCache{session: s, version: rules.SecretsVersion}
	} else {
		next.secrets = old.secrets
	}
	s.state.Store(next)
	flows := slices.Collect(maps.Keys(s.flows))
	for _, f := range flows {
		if rotated && f.secretsStand != nil && s.ctx.Err() == nil {
			s.spawn(func() {
				if !f.secretsStand(next.secrets) {
					f.end()
				}
			})
		}
	}
	s.mu.Unlock()
	for _, f := range flows {
		if f.permitted != nil && !f.permitted(next.policy) {
			f.end()
		}
	}
}

// Close ends every connection, closes the sockets, and waits until all is recorded.
func (s *Session) Close() {
	s.mu.Lock()
	s.cancel()
	flows := slices.Collect(maps.Keys(s.flows))
	s.mu.Unlock()
	_, _ = s.tcp.Close(), s.dns.Close()
	for _, f := range flows {
		f.end()
	}
	s.running.Wait()
}

var errRulesChanged = errors.New("the sandbox's egress rules changed")

// track subjects a flow, which was judged under the given state, to later
// changes. If it succeeds, untrack must follow.
func (s *Session) track(f *flow, judged *state) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if now := s.state.Load(); now != judged && f.permitted != nil && !f.permitted(now.policy) {
		return errRulesChanged
	}
	s.flows[f] = struct{}{}
	s.running.Add(1)
	return nil
}

func (s *Session) untrack(f *flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, tracked := s.flows[f]; tracked {
		delete(s.flows, f)
		s.running.Done()
	}
}

// spawn runs a goroutine that Close waits for, and whose panic spares the other sandboxes.
func (s *Session) spawn(run func()) {
	s.running.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				s.warn("the gateway panicked", fmt.Errorf("%v\n%s", cause, debug.Stack()))
			}
		}()
		run()
	})
}

func (s *Session) warn(message string, err error) {
	s.gateway.config.Log.Warn(message, "sandbox", s.sandbox, "error", s.scrubber.String(err.Error()))
}

// survives waits after a socket's error, and reports whether to try again.
func (s *Session) survives(err error) bool {
	if errors.Is(err, net.ErrClosed) || s.ctx.Err() != nil {
		return false
	}
	s.warn("a gateway socket failed", err)
	time.Sleep(socketRetry)
	return true
}

func (s *Session) accept() {
	for s.connectRate.Wait(s.ctx) == nil {
		conn, err := s.tcp.Accept()
		if err == nil {
			s.admit(conn)
		} else if !s.survives(err) {
			return
		}
	}
}

func (s *Session) admit(conn net.Conn) {
	dst, err := s.gateway.config.OriginalDestination(conn)
	if err != nil {
		s.gateway.config.Log.Debug("a connection has no destination", "sandbox", s.sandbox, "error", err)
		reset(conn)
		return
	}
	g := &guest{session: s, conn: conn, dst: fromGuest(dst)}
	if !s.connections.take(MaxConnections) {
		refusal := policy.Refusal(fmt.Sprintf("the sandbox has %d connections open, which is the limit", MaxConnections))
		s.record(s.entry(s.state.Load(), spool.TCP, g.address(), refusal))
		reset(conn)
		return
	}
	s.spawn(func() {
		defer s.connections.free()
		defer conn.Close()
		defer context.AfterFunc(s.ctx, func() { reset(conn) })()
		g.serve()
	})
}
