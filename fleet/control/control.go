// Package control serves what workers ask of a server: to join, to report, to
// sign URLs for the bucket, and what their gateways need. A worker is known by its certificate alone.
package control

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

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

// Handler returns the service's path and handler, to stand behind a Gate.
func (s *Service) Handler() (string, http.Handler) {
	return withCaller(workerpb.NewControlServiceHandler(s, connect.WithReadMaxBytes(workerpb.MaxMessageBytes)))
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

// NeededCompats implements workerpb.ControlServiceHandler.
func (s *Service) NeededCompats(ctx context.Context, request *workerpb.CompatKeys) (*workerpb.CompatKeys, error) {
	keys, err := s.Snapshots.NeededCompats(ctx, request.GetKeys())
	return &workerpb.CompatKeys{Keys: keys}, err
}
