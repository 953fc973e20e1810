package nodes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/nodes/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
)

// The reasons for which a heartbeat does not renew a lease.
var (
	ErrLost    = errors.New("this node was marked lost, and gets a lease again once its old VMs are gone")
	ErrRevoked = errors.New("this node has been revoked; to join again, empty its data folder")
)

// Report records a heartbeat, and so renews the node's lease.
func (r *Registry) Report(ctx context.Context, node id.Node, beat *workerpb.HeartbeatRequest) error {
	labels := []byte("{}")
	if len(beat.GetLabels()) > 0 {
		labels, _ = json.Marshal(beat.GetLabels()) // strings always can be
	}
	row, err := r.q.Report(ctx, queries.ReportParams{
		ID: node, Address: beat.GetAddress(), Compat: beat.GetCompat().GetKey(), HostKernel: beat.GetCompat().GetHostKernel(),
		BaseBuild: beat.GetBaseBuild(), Vcpus: beat.GetVcpus(), MemoryMib: beat.GetMemoryMib(), DiskMib: beat.GetDiskMib(),
		OverheadMib: beat.GetOverheadMib(), DiskLow: beat.GetDiskLow(), Pooled: beat.GetPooled(),
		PackageHosts: append([]string{}, beat.GetPackageHosts()...), Pools: append([]string{}, beat.GetPooledSnapshotIds()...),
		Labels: labels, Version: beat.GetVersion(), Away: beat.GetStopping(), OlderCompats: append([]string{}, beat.GetOlderCompats()...),
	})
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return ErrRevoked
	case err != nil:
		return err
	case row.LostAt != nil:
		return ErrLost
	}
	cached := append([]string{}, slices.Sorted(slices.Values(beat.GetCachedSnapshotIds()))...)
	if digest := sha256.Sum256([]byte(strings.Join(cached, " "))); !bytes.Equal(digest[:], row.CacheDigest) {
		return r.q.SetCache(ctx, queries.SetCacheParams{Node: string(node), Snapshots: cached, Digest: digest[:]})
	}
	return nil
}
