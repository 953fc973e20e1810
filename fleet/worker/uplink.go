package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"
	"time"

	"paddock/egress/gateway"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// controlTimeout bounds what the gateway asks of a server: a secret, or to take its log.
const controlTimeout = 30 * time.Second

// Resolve implements gateway.Secrets.
func (e *egress) Resolve(ctx context.Context, sandbox id.Sandbox, ref policy.SecretRef) (gateway.Secret, error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	asked := time.Now()
	reply, err := e.w.config.Control.ResolveSecret(ctx, &workerpb.ResolveSecretRequest{SandboxId: string(sandbox), Name: ref.Name, SubjectOnly: ref.SubjectOnly})
	if refusal := workerpb.Refusal(err); refusal != nil {
		refusal.Cause = nil // the server logs what is an operator's concern
		return gateway.Secret{}, refusal
	} else if err != nil {
		return gateway.Secret{}, fault.New(fault.Unavailable, "server_unreachable", "the server that holds the secret cannot be reached").Because(err)
	}
	secret := gateway.Secret{Value: reply.GetValue(), Hosts: reply.GetHosts(), CacheUntil: asked.Add(time.Duration(reply.GetCacheForMillis()) * time.Millisecond)}
	if reply.ExpiresInMillis != nil {
		secret.ExpiresAt = asked.Add(time.Duration(reply.GetExpiresInMillis()) * time.Millisecond)
	}
	return secret, nil
}

// startShipping sends the egress log until close, which is after the last session has ended.
func (e *egress) startShipping() {
	ctx, cancel := context.WithCancel(context.Background())
	var shipping sync.WaitGroup
	shipping.Go(func() { e.spool.Run(ctx, e.ship) })
	e.stopShipping = func() {
		cancel()
		shipping.Wait()
	}
}

func (e *egress) ship(ctx context.Context, entries []spool.Entry) error {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	// A guest chooses these texts. At six bytes for each "&", a batch could outgrow
	// a message, and then hold up the log of every sandbox here for good.
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(entries); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	_, err := e.w.config.Control.AppendEgressLog(ctx, &workerpb.AppendEgressLogRequest{Entries: data.Bytes()})
	return err
}
