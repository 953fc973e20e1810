package snapshots

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/snapshots/bucket"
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
	homes := map[string]string{}
	err := c.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		pending, err := q.LockPending(ctx, target)
		if err != nil {
			return fmt.Errorf("find the upload of snapshot %s: %w", target, err)
		}
		if pending.NodeID != node {
			return fmt.Errorf("snapshot %s is not being taken on node %s", target, node)
		}
		for _, name := range names {
			homes[name] = pending.Bucket
		}
		return q.Register(ctx, queries.RegisterParams{ID: target, Names: names, Bucket: pending.Bucket})
	})
	if err != nil {
		return nil, err
	}
	return c.signEach(ctx, names, homes, bucket.Bucket.SignPut)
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
	// A pinned tenant's snapshot cites the platform's packs too, which are in another bucket.
	cited, err := c.q.Cited(ctx, queries.CitedParams{SnapshotID: source, Names: names})
	if err != nil {
		return nil, err
	}
	if foreign := len(distinct(names)) - len(cited); foreign > 0 {
		return nil, fmt.Errorf("%d of the objects named are not snapshot %s's", foreign, source)
	}
	homes := map[string]string{}
	for _, object := range cited {
		homes[object.Name] = object.Bucket
	}
	return c.signEach(ctx, names, homes, bucket.Bucket.SignGet)
}

// signEach finds each name's bucket in homes.
func (c *Catalog) signEach(ctx context.Context, names []string, homes map[string]string,
	sign func(bucket.Bucket, context.Context, string, time.Duration) (string, error),
) (*workerpb.SignResponse, error) {
	reply := &workerpb.SignResponse{}
	for _, name := range names {
		home, err := c.bucket(homes[name])
		if err != nil {
			return nil, err
		}
		url, err := sign(home, ctx, name, urlLifetime)
		if err != nil {
			return nil, err
		}
		reply.Objects = append(reply.Objects, &workerpb.SignResponse_Object{Name: name, Url: url})
	}
	return reply, nil
}
