// Package control serves what workers ask of a server: to join, to report, to
// sign URLs for the bucket, and what their gateways need. A worker is known by its certificate alone.
package control

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	"paddock/fleet"
	"paddock/fleet/nodes"
	"paddock/fleet/outbound"
	"paddock/fleet/snapshots"
	"paddock/fleet/templates"
	"paddock/fleet/workerpb"
	"paddock/secrets/ca"
	"paddock/secrets/signer"
	"paddock/tenants/id"
	"paddock/vm/snapshot"
)

// Service implements workerpb.ControlServiceHandler.
type Service struct {
	Authority    *ca.Authority
	Interception *ca.Interception
	Signer       *signer.Signer
	Nodes        *nodes.Registry
	Snapshots    *snapshots.Catalog
	Templates    *templates.Service
	Fleet        *fleet.Service
	Outbound     *outbound.Service
	Log          *slog.Logger
}

type nodeKey struct{}

// Handler returns the service's path and handler, for a listener with ca's AcceptNodes.
func (s *Service) Handler() (string, http.Handler) {
	path, handler := workerpb.NewControlServiceHandler(s, connect.WithReadMaxBytes(workerpb.MaxMessageBytes))
	return path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		node, known := ca.PeerNode(r.TLS)
		if !known && r.URL.Path != workerpb.ControlServiceJoinProcedure {
			http.Error(w, "a worker's certificate is needed", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), nodeKey{}, node)))
	})
}

// RefuseRevoked keeps revoked nodes from all that next serves.
func RefuseRevoked(registry *nodes.Registry, next http.Handler) http.Handler {
	failures := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A heartbeat's own statement makes this check.
		if node, known := ca.PeerNode(r.TLS); known && r.URL.Path != workerpb.ControlServiceHeartbeatProcedure {
			if err := registry.CheckWelcome(r.Context(), node); errors.Is(err, nodes.ErrRevoked) {
				_ = failures.Write(w, r, connect.NewError(connect.CodePermissionDenied, err))
				return
			} else if err != nil {
				http.Error(w, "the database cannot be reached", http.StatusServiceUnavailable)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func caller(ctx context.Context) id.Node {
	node, _ := ctx.Value(nodeKey{}).(id.Node)
	return node
}

const joinPurpose signer.Purpose = "join"

// JoinToken returns a token with which any number of workers can join until it
// expires. It begins with the root's fingerprint, by which they know the server.
func JoinToken(authority *ca.Authority, s *signer.Signer, expires time.Time) string {
	return authority.Fingerprint() + workerpb.JoinTokenSeparator + s.Sign(signer.Claims{Purpose: joinPurpose, Expires: expires})
}

// Join implements workerpb.ControlServiceHandler.
func (s *Service) Join(_ context.Context, request *workerpb.JoinRequest) (*workerpb.JoinResponse, error) {
	_, token, _ := strings.Cut(request.GetToken(), workerpb.JoinTokenSeparator)
	if _, err := s.Signer.Verify(token, joinPurpose); err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("the join token is wrong or has expired"))
	}
	node := id.New[id.Node]()
	certificate, err := s.Authority.SignNodeRequest(node, request.GetCertificateRequest())
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	s.Log.Info("a worker has joined", "node", node)
	return &workerpb.JoinResponse{Certificate: certificate, Root: s.Authority.Root()}, nil
}

// Heartbeat implements workerpb.ControlServiceHandler.
func (s *Service) Heartbeat(ctx context.Context, request *workerpb.HeartbeatRequest) (_ *workerpb.HeartbeatResponse, err error) {
	if err = s.Nodes.Report(ctx, caller(ctx), request); errors.Is(err, nodes.ErrLost) {
		err = s.Fleet.Readmit(ctx, caller(ctx), request.GetSandboxes())
	}
	if err != nil {
		return nil, err
	}
	if err := s.Fleet.RepairDrift(ctx, caller(ctx), request.GetSandboxes()); err != nil {
		return nil, err
	}
	reply := &workerpb.HeartbeatResponse{}
	if reply.Base, err = s.Templates.Pooled(ctx, request.GetBaseBuild()); err != nil {
		return nil, err
	}
	// A pool is only a speed-up, so a failure here does not cost the node its lease.
	if reply.Pools, err = s.Templates.Pools(ctx, caller(ctx), request); err != nil {
		s.Log.Debug("some of a node's pools could not be read", "node", caller(ctx), "error", err)
	}
	// Read after the lease is renewed, so that whoever changes rules later sees a live node, and tells it.
	if reply.Egress, err = s.Fleet.StaleEgress(ctx, caller(ctx), request.GetSandboxes()); err != nil {
		return nil, err
	}
	if reply.Intermediate, err = s.signIntermediate(caller(ctx), request.GetIntermediateKey()); err != nil {
		return nil, err
	}
	reply.DropSnapshotIds, err = s.Snapshots.Unknown(ctx, request.GetCachedSnapshotIds())
	return reply, err
}

// SignUpload implements workerpb.ControlServiceHandler.
func (s *Service) SignUpload(ctx context.Context, request *workerpb.SignUploadRequest) (*workerpb.SignResponse, error) {
	return s.Snapshots.SignUpload(ctx, caller(ctx), id.Snapshot(request.GetSnapshotId()), snapshot.Kind(request.GetKind()), int(request.GetCount()))
}

// SignDownload implements workerpb.ControlServiceHandler.
func (s *Service) SignDownload(ctx context.Context, request *workerpb.SignDownloadRequest) (*workerpb.SignResponse, error) {
	return s.Snapshots.SignDownload(ctx, caller(ctx), id.Snapshot(request.GetSnapshotId()), request.GetNames())
}
