package worker

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"paddock/egress/gateway"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
	"paddock/vm"
)

const (
	// intermediateAge is when the gateway's certificate, which lasts 48 hours, is renewed.
	intermediateAge = 12 * time.Hour
	// envWait is how long a change of rules waits for guests to take new placeholders.
	envWait = 5 * time.Second
)

// egress runs the worker's gateway. Traffic leaves only while the worker has its
// lease, since one that cannot hear its servers may have missed a change of rules.
type egress struct {
	w     *Worker
	spool *spool.Spool
	key   *ecdsa.PrivateKey // of the intermediate; it never leaves this process

	ready   chan struct{} // closed once gateway is set
	gateway *gateway.Gateway
	// The heartbeat alone uses these two.
	issuer *gateway.Issuer
	issued time.Time

	leaseEnd     atomic.Pointer[time.Time]
	expiry       *time.Timer
	stopShipping func()
}

func newEgress(w *Worker) (_ *egress, err error) {
	e := &egress{w: w, ready: make(chan struct{}), stopShipping: func() {}}
	e.leaseEnd.Store(&time.Time{})
	e.expiry = time.AfterFunc(time.Hour, e.expire)
	e.expiry.Stop()
	if e.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	e.spool, err = spool.Open(spool.Config{Dir: filepath.Join(w.config.StateDir, "spool"), Log: w.log})
	return e, err
}

func (e *egress) leased() bool { return time.Now().Before(*e.leaseEnd.Load()) }

func (e *egress) expire() {
	e.w.log.Warn("the lease has run out, so nothing leaves any sandbox until a server answers")
	for _, sb := range e.w.all() {
		sb.gate.apply(e.leased)
	}
}

// wantedKey is the key to send with a heartbeat, or nil while the certificate is fresh.
func (e *egress) wantedKey() []byte {
	if e.issuer != nil && time.Since(e.issued) < intermediateAge {
		return nil
	}
	der, _ := x509.MarshalPKIXPublicKey(e.key.Public()) // every P-256 key has that form
	return der
}

// renew takes a heartbeat's reply: the certificate, then the rules, and only then the lease.
func (e *egress) renew(sent time.Time, reply *workerpb.HeartbeatResponse) error {
	if err := e.certify(reply.GetIntermediate()); err != nil {
		return fmt.Errorf("the gateway's certificate: %w", err)
	}
	for _, rules := range reply.GetEgress() {
		e.update(rules)
	}
	end := sent.Add(workerpb.Lease)
	e.expiry.Reset(time.Until(end))
	if old := e.leaseEnd.Swap(&end); !time.Now().Before(*old) { // a gate may have closed, even before the timer fired
		for _, sb := range e.w.all() {
			sb.doubted = true
			sb.gate.apply(e.leased)
		}
	}
	select {
	case <-e.ready:
	default:
		close(e.ready)
	}
	return nil
}

func (e *egress) certify(intermediate []byte) (err error) {
	switch {
	case len(intermediate) == 0:
		return nil
	case e.issuer != nil:
		err = e.issuer.Swap(intermediate, e.key)
	default:
		if e.issuer, err = gateway.NewIssuer(intermediate, e.key); err == nil {
			e.gateway = gateway.New(gateway.Config{Dialer: e.w.config.Dialer, Issuer: e.issuer, Secrets: e, Recorder: e.spool, Log: e.w.log})
		}
	}
	if err == nil {
		e.issued = time.Now()
	}
	return err
}

// attach puts a machine behind its sandbox's rules. It waits for the worker's first lease.
func (e *egress) attach(ctx context.Context, sb *sandbox, machine *vm.Machine) error {
	select {
	case <-e.ready:
		return sb.gate.attach(e.gateway, sb.id, machine, e.leased)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// compile never fails: rules that this worker cannot read must still replace the old ones.
func (e *egress) compile(rules *workerpb.Egress) *policy.Policy {
	var deny []policy.Rule
	err := json.Unmarshal(rules.GetTenantDeny(), &deny)
	profile, known := policy.Builtin(rules.GetName(), e.w.config.PackageHosts)
	if len(rules.GetProfile()) > 0 || !known {
		var profileErr error
		profile, profileErr = policy.Parse(rules.GetProfile())
		err = errors.Join(err, profileErr)
	}
	var compiled *policy.Policy
	if err == nil {
		compiled, err = policy.Compile(rules.GetName(), profile, deny)
	}
	if err != nil {
		e.w.log.Error("a profile could not be read, so it allows nothing", "profile", rules.GetName(), "error", err)
		compiled, _ = policy.Compile(rules.GetName(), policy.Profile{}, nil) // the empty profile is valid
	}
	return compiled
}

// set puts rules in force, and returns the sandboxes whose placeholders they change.
func (e *egress) set(rules *workerpb.Egress) (changed []*sandbox) {
	compiled := e.compile(rules)
	for sandboxID, version := range rules.GetVersions() {
		if id.Sandbox(sandboxID).Valid() {
			if sb := e.w.sandbox(sandboxID); sb.gate.set(compiled, version, e.leased) {
				changed = append(changed, sb)
			}
		}
	}
	return changed
}

// update is set for sandboxes that may be running. Their guests get the new
// placeholders in the background; the channel is closed when all have.
func (e *egress) update(rules *workerpb.Egress) <-chan struct{} {
	var guests sync.WaitGroup
	for _, sb := range e.set(rules) {
		guests.Add(1)
		started := e.w.background(func(ctx context.Context) {
			defer guests.Done()
			_ = sb.inTurn(ctx, func() error { // only the worker's closing can fail it
				if sb.state.machine != nil && !sb.state.Paused {
					e.w.catchUp(ctx, sb, sb.state)
				}
				return nil
			})
		})
		if !started {
			guests.Done()
		}
	}
	done := make(chan struct{})
	go func() {
		guests.Wait()
		close(done)
	}()
	return done
}

// SetEgress implements workerpb.WorkerServiceHandler.
func (w *Worker) SetEgress(_ context.Context, rules *workerpb.Egress) (*workerpb.SetEgressResponse, error) {
	select {
	case <-w.egress.update(rules):
	case <-time.After(envWait):
	}
	return &workerpb.SetEgressResponse{}, nil
}

func (e *egress) close() {
	e.expiry.Stop()
	for _, sb := range e.w.all() {
		sb.gate.detach(sb.view().machine)
	}
	e.stopShipping()
}
