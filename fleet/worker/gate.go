package worker

import (
	"maps"
	"sync"

	"paddock/egress/gateway"
	"paddock/egress/policy"
	"paddock/tenants/id"
	"paddock/vm"
)

// unleased allows nothing. Its name is what a guest's refusals and the egress log show.
var unleased, _ = policy.Compile("(closed: the worker has lost its servers)", policy.Profile{}, nil) // the empty profile is valid

// gate is one sandbox's way out: its rules, and a session of the gateway for its
// machine, or for two during a rollback. Without a session, the kernel refuses
// all that a guest sends. A gate is used outside its sandbox's turn, so that a
// change of rules never waits for an upload.
type gate struct {
	mu       sync.Mutex
	policy   *policy.Policy // nil until a server has sent one
	version  int64
	sessions map[*vm.Machine]*gateway.Session
}

func (g *gate) currentVersion() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.version
}

// rules refuses everything unless the worker has its lease. leased is read under
// the lock, so that of two callers the later sees the later state.
func (g *gate) rules(leased func() bool) gateway.Rules {
	if !leased() {
		return gateway.Rules{Policy: unleased}
	}
	return gateway.Rules{Policy: g.policy, SecretsVersion: g.version}
}

// set puts a policy in force unless it has a later one, and reports whether the placeholders changed.
func (g *gate) set(p *policy.Policy, version int64, leased func() bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if version <= g.version {
		return false
	}
	changed := g.policy == nil || !maps.Equal(g.policy.Env(), p.Env())
	g.policy, g.version = p, version
	g.applyLocked(leased)
	return changed
}

// apply has the sessions follow a change of the lease.
func (g *gate) apply(leased func() bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.applyLocked(leased)
}

func (g *gate) applyLocked(leased func() bool) {
	for _, session := range g.sessions {
		session.Set(g.rules(leased))
	}
}

// attach opens a session for a machine, unless it has one.
func (g *gate) attach(gw *gateway.Gateway, sandboxID string, machine *vm.Machine, leased func() bool) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sessions[machine] != nil {
		return nil
	}
	tcp, dns, err := machine.Netns().Listen()
	if err != nil {
		return err
	}
	if g.sessions == nil {
		g.sessions = map[*vm.Machine]*gateway.Session{}
	}
	g.sessions[machine] = gw.Serve(id.Sandbox(sandboxID), tcp, dns, g.rules(leased))
	return nil
}

// detach closes a machine's session, if it has one.
func (g *gate) detach(machine *vm.Machine) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if session := g.sessions[machine]; session != nil {
		session.Close()
		delete(g.sessions, machine)
	}
}

// forget drops the rules of a sandbox that has no machine. Its next start brings them again.
func (g *gate) forget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.policy, g.version = nil, 0
}

// env lays a sandbox's own variables over the rules' placeholders and the trust
// settings. It is nil, which leaves the guest's as they are, while the rules are unknown.
func (g *gate) env(own map[string]string) map[string]string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.policy == nil {
		return nil
	}
	env := maps.Clone(trustEnv)
	maps.Copy(env, g.policy.Env())
	maps.Copy(env, own)
	return env
}
