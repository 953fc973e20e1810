package control

import (
	"context"
	"errors"
	"strings"
	"time"

	"connectrpc.com/connect"

	"paddock/fleet/workerpb"
	"paddock/secrets/ca"
	"paddock/secrets/signer"
	"paddock/tenants/id"
)

const joinPurpose signer.Purpose = "join"

// JoinToken returns a token with which any number of workers can join until it
// expires. It begins with the root's fingerprint, by which they know the server.
func JoinToken(authority *ca.Authority, s *signer.Signer, expires time.Time) string {
	return authority.Fingerprint() + workerpb.JoinTokenSeparator + s.Sign(signer.Claims{Purpose: joinPurpose, Expires: expires})
}

// Join implements workerpb.ControlServiceHandler.
func (s *Service) Join(ctx context.Context, request *workerpb.JoinRequest) (_ *workerpb.JoinResponse, err error) {
	_, token, _ := strings.Cut(request.GetToken(), workerpb.JoinTokenSeparator)
	if _, err := s.Signer.Verify(token, joinPurpose); err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("the join token is wrong or has expired"))
	}
	node, authority := id.New[id.Node](), s.Authority
	if former := request.GetFormerCertificate(); len(former) > 0 {
		if node, err = authority.Holder(former, request.GetCertificateRequest()); err != nil {
			return nil, connect.NewError(connect.CodePermissionDenied, err)
		}
		if refusal := checkWelcome(ctx, s.Nodes, node); refusal != nil {
			return nil, refusal
		}
	} else if !request.GetRenews() { // an older worker would be cut off when its certificate expired
		authority = authority.WithLifetime(0)
	}
	reply, err := certify(authority, node, request.GetCertificateRequest())
	if err == nil {
		s.Log.Info("a worker has joined", "node", node)
	}
	return reply, err
}

// Renew implements workerpb.ControlServiceHandler.
func (s *Service) Renew(ctx context.Context, request *workerpb.RenewRequest) (*workerpb.JoinResponse, error) {
	return certify(s.Authority, caller(ctx), request.GetCertificateRequest())
}

func certify(authority *ca.Authority, node id.Node, request []byte) (*workerpb.JoinResponse, error) {
	certificate, err := authority.SignNodeRequest(node, request)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	return &workerpb.JoinResponse{Certificate: certificate, Root: authority.Root()}, nil
}
