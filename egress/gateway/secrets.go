package gateway

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"paddock/egress/policy"
	"paddock/tenants/fault"
)

const (
	resolveTimeout = 20 * time.Second
	// secretFailuresPerSecond slows a guest that keeps asking for what cannot be had.
	secretFailuresPerSecond = 20
)

// inject sets a rule's headers in place of the guest's.
func (x *exchange) inject(ctx context.Context, header http.Header, in *policy.Injection) error {
	s, host, refs := x.session, x.asked.Name, in.Secrets()
	values := make([]string, len(refs))
	for i, ref := range refs {
		var err error
		if values[i], err = x.state.secrets.value(ctx, ref, host); err != nil {
			return err
		}
		x.secrets = append(x.secrets, ref.Name)
	}
	x.secrets = slices.Compact(x.secrets)
	for _, value := range values {
		s.scrubber.Add(host, value)
	}
	for _, h := range in.Headers() {
		value, encoded := h.Value(func(ref policy.SecretRef) string { return values[slices.Index(refs, ref)] })
		s.scrubber.Add(host, strings.TrimRight(encoded, "="))
		for name := range header { // many servers read "_" as "-"
			if len(name) == len(h.Name) && strings.EqualFold(strings.ReplaceAll(name, "_", "-"), strings.ReplaceAll(h.Name, "_", "-")) {
				delete(header, name)
			}
		}
		header[h.Name] = []string{value}
	}
	return nil
}

// A secretCache holds a sandbox's secrets at one version.
type secretCache struct {
	session *Session
	version int64

	mu      sync.Mutex
	answers map[policy.SecretRef]*secretAnswer
}

// A secretAnswer is one call of Resolve, which all who ask meanwhile share.
type secretAnswer struct {
	ready chan struct{}
	done  bool // guarded by the cache's lock

	secret Secret
	hosts  []policy.HostPattern
	err    error
}

// value returns a secret that may be sent to a host now.
func (c *secretCache) value(ctx context.Context, ref policy.SecretRef, host string) (string, error) {
	a, done := c.ask(ref)
	if !done {
		select {
		case <-a.ready:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	if a.err != nil {
		return "", c.session.unavailable(ref.String()+" cannot be read: ", a.err)
	}
	return a.secret.Value, a.check(ref, host)
}

func (a *secretAnswer) check(ref policy.SecretRef, host string) error {
	switch value := a.secret.Value; {
	case len(a.secret.Hosts) > 0 && !slices.ContainsFunc(a.hosts, func(p policy.HostPattern) bool { return p.Match(host) }):
		return refuse(http.StatusForbidden, ref.String()+" may not be sent to this host")
	case a.expired(time.Now()):
		return refuse(http.StatusBadGateway, ref.String()+" has expired")
	case value == "" || len(value) > MaxSecretBytes || !httpguts.ValidHeaderFieldValue(value):
		return refuse(http.StatusBadGateway, fmt.Sprintf("%v cannot go in a header, which takes one line of 1 to %d bytes", ref, MaxSecretBytes))
	}
	return nil
}

func (a *secretAnswer) expired(now time.Time) bool {
	return !a.secret.ExpiresAt.IsZero() && !now.Before(a.secret.ExpiresAt)
}

// stand reports whether secrets may still be sent to a host, or that cannot be known.
func (c *secretCache) stand(refs []policy.SecretRef, host string) bool {
	for _, ref := range refs {
		a, _ := c.ask(ref)
		<-a.ready
		if a.err == nil && a.check(ref, host) != nil {
			return false
		}
		if a.err != nil && !fault.From(a.err).Retryable && fault.From(a.err).Kind != fault.Internal {
			return false
		}
	}
	return true
}

func (c *secretCache) ask(ref policy.SecretRef) (a *secretAnswer, done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a = c.answers[ref]
	if now := time.Now(); a != nil && (!a.done || a.err == nil && now.Before(a.secret.CacheUntil) && !a.expired(now)) {
		return a, a.done
	}
	retry := a != nil && (a.err != nil || a.expired(time.Now()))
	a = &secretAnswer{ready: make(chan struct{})}
	if c.answers == nil {
		c.answers = map[policy.SecretRef]*secretAnswer{}
	}
	c.answers[ref] = a
	c.session.spawn(func() { c.fetch(ref, a, retry) })
	return a, false
}

func (c *secretCache) fetch(ref policy.SecretRef, a *secretAnswer, retry bool) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		a.done = true
		close(a.ready)
	}()
	s := c.session
	ctx, cancel := context.WithTimeout(s.ctx, resolveTimeout)
	defer cancel()
	if retry {
		_ = s.secretRate.Wait(ctx) // Resolve reports the end of ctx
	}
	a.secret, a.err = s.gateway.config.Secrets.Resolve(ctx, s.sandbox, ref)
	if a.err != nil && ctx.Err() != nil && !holds[*fault.Error](a.err) {
		a.err = fault.New(fault.Unavailable, "secret_timeout", "the secret store did not answer within %v", resolveTimeout)
	}
	a.secret.Value = strings.Trim(a.secret.Value, " \t") // as it will be sent, and so echoed
	for _, written := range a.secret.Hosts {
		pattern, _ := policy.ParseHostPattern(written) // a malformed one matches nothing
		a.hosts = append(a.hosts, pattern)
	}
}

// unavailable turns the failure of a part that a secret's use depends on into a
// refusal, and logs a cause that the guest cannot be told.
func (s *Session) unavailable(prefix string, err error) error {
	f := fault.From(err)
	if f.Cause != nil {
		s.warnings.Do(func() { s.warn("a request that needs a secret was refused", err) })
	}
	return refuse(http.StatusBadGateway, prefix+f.Message)
}
