// Package control serves what workers ask of a server: to join, to report, to
// sign URLs for the bucket, and what their gateways need. A worker is known by its certificate alone.
package control

import (
	"context"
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
