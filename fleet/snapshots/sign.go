package snapshots

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/snapshots/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
	"paddock/vm/snapshot"
)

// urlLifetime is how long a signed URL works.
const urlLifetime = 15 * time.Minute

// SignUpload registers count fresh names for a snapshot that node is uploading,
// and signs a write to each. Registering first keeps collection off them, and
// lets it find them if the upload is abandoned.
func (c *Catalog) SignUpload(ctx context.Context, node id.Node, target id.Snapshot, kind snapshot.Kind, count int) (*workerpb.SignResponse, error) {
	if (kind != snapshot.KindPack && kind != snapshot.KindManifest) || count < 1 || count > snapshot.MaxSignBatch {
		return nil, fmt.Errorf("cannot sign %d objects of kind %q", count, kind)
	}
	names := make([]string, count)
	for i := range names {
		names[i] = string(kind) + "s/" + strings.ToLower(rand.Text())
	}
	err := c.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		pending, err := q.LockPending(ctx, target)
		if err != nil {
			return fmt.Errorf("find the upload of snapshot %s: %w", target, err)
		}
		if pending.NodeID != node {
			return fmt.Errorf("snapshot %s is not being taken on node %s", target, node)
		}
		return q.Register(ctx, queries.RegisterParams{ID: target, Names: names, Bucket: pending.Bucket})
	})
	if err != nil {
		return nil, err
	}
	return signEach(ctx, names, c.bucket.SignPut)
}

// SignDownload signs a read of objects that source cites, if source is the
// platform's or belongs to a sandbox that is placed on node.
func (c *Catalog) SignDownload(ctx context.Context, node id.Node, source id.Snapshot, names []string) (*workerpb.SignResponse, error) {
	if len(names) > snapshot.MaxSignBatch {
		return nil, fmt.Errorf("cannot sign %d objects at once", len(names))
	}
	allowed, err := c.q.NodeMayRead(ctx, queries.NodeMayReadParams{ID: source, Node: string(node)})
	if err != nil {
		return nil, err
	}
	if !allowed {
		return nil, fmt.Errorf("snapshot %s is not in use on node %s", source, node)
	}
	if err := requireCited(ctx, c.q, source, distinct(names)); err != nil {
		return nil, err
	}
	return signEach(ctx, names, c.bucket.SignGet)
}

func signEach(ctx context.Context, names []string, sign func(context.Context, string, time.Duration) (string, error)) (*workerpb.SignResponse, error) {
	reply := &workerpb.SignResponse{}
	for _, name := range names {
		url, err := sign(ctx, name, urlLifetime)
		if err != nil {
			return nil, err
		}
		reply.Objects = append(reply.Objects, &workerpb.SignResponse_Object{Name: name, Url: url})
	}
	return reply, nil
}
