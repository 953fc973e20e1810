package control

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"time"

	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// signIntermediate gives nothing if no key was sent.
func (s *Service) signIntermediate(node id.Node, keyDER []byte) ([]byte, error) {
	if len(keyDER) == 0 {
		return nil, nil
	}
	key, err := x509.ParsePKIXPublicKey(keyDER)
	if err != nil {
		return nil, err
	}
	return s.Interception.SignIntermediate(node, key)
}

// ResolveSecret implements workerpb.ControlServiceHandler.
func (s *Service) ResolveSecret(ctx context.Context, request *workerpb.ResolveSecretRequest) (*workerpb.ResolveSecretResponse, error) {
	ref := policy.SecretRef{Name: request.GetName(), SubjectOnly: request.GetSubjectOnly()}
	secret, err := s.Outbound.Resolve(ctx, caller(ctx), id.Sandbox(request.GetSandboxId()), ref)
	if err != nil {
		f := fault.From(err)
		if f.Cause != nil {
			s.Log.Warn("a secret could not be read", "sandbox", request.GetSandboxId(), "error", err)
		}
		return nil, workerpb.Refuse(&fault.Error{Kind: f.Kind, Code: f.Code, Message: f.Message, Retryable: f.Retryable})
	}
	reply := &workerpb.ResolveSecretResponse{Value: secret.Value.Reveal(), Hosts: secret.Hosts, CacheForMillis: time.Until(secret.CacheUntil).Milliseconds()}
	if secret.ExpiresAt != nil {
		reply.ExpiresInMillis = new(time.Until(*secret.ExpiresAt).Milliseconds())
	}
	return reply, nil
}

// AppendEgressLog implements workerpb.ControlServiceHandler.
func (s *Service) AppendEgressLog(ctx context.Context, request *workerpb.AppendEgressLogRequest) (*workerpb.AppendEgressLogResponse, error) {
	var entries []spool.Entry
	if err := json.Unmarshal(request.GetEntries(), &entries); err != nil {
		return nil, err
	}
	return &workerpb.AppendEgressLogResponse{}, s.Outbound.Record(ctx, caller(ctx), entries)
}
