package snapshots

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/fleet/snapshots/bucket"
	"paddock/fleet/snapshots/internal/queries"
)

const (
	// MaxPlatformUpload is how long a pending snapshot of the platform's is kept.
	MaxPlatformUpload = time.Hour

	collectBatch     = 1000
	deletesAtOnce    = 8
	minCollectPeriod = time.Second
	maxCollectPeriod = time.Minute
)

// CollectPeriod is how often Collect should run.
func (c *Catalog) CollectPeriod() time.Duration {
	return min(max(c.backupWindow/4, minCollectPeriod), maxCollectPeriod)
}

// ErasureDelay is how long after its last use a snapshot's bytes are gone: the
// backup window, and a pass of Collect each to unpin, to mark and to delete.
func (c *Catalog) ErasureDelay() time.Duration { return c.backupWindow + 4*c.CollectPeriod() }

// Collect forgets the snapshots that nothing uses, marks the objects that no
// snapshot cites, and deletes those marked a backup window ago. It is safe
// beside uploads and on several servers at once: a snapshot can newly cite only
// what its pinned parent cites, so a marked object is never wanted again.
func (c *Catalog) Collect(ctx context.Context) error {
	if restoring, err := c.db.Restoring(ctx); err != nil || restoring {
		return err
	}
	steps := []func() (int64, error){
		func() (int64, error) {
			return c.q.DeleteUnused(ctx, queries.DeleteUnusedParams{PendingSeconds: MaxPlatformUpload.Seconds(), Batch: collectBatch})
		},
		func() (int64, error) {
			return c.q.MarkUncited(ctx, queries.MarkUncitedParams{WindowSeconds: c.backupWindow.Seconds(), Batch: collectBatch})
		},
	}
	for _, step := range steps {
		if err := exhaust(step); err != nil {
			return fmt.Errorf("collect snapshots: %w", err)
		}
	}
	var failures error // one bucket's outage holds up no other
	for name, store := range c.buckets {
		if err := exhaust(func() (int64, error) { return c.deleteDue(ctx, name, store) }); err != nil {
			failures = errors.Join(failures, fmt.Errorf("collect snapshots in the bucket %s: %w", name, err))
		}
	}
	return failures
}

// exhaust repeats a step until it does less than a batch.
func exhaust(step func() (int64, error)) error {
	for {
		if done, err := step(); err != nil || done < collectBatch {
			return err
		}
	}
}

func (c *Catalog) deleteDue(ctx context.Context, home string, store bucket.Bucket) (int64, error) {
	names, err := c.q.DueObjects(ctx, queries.DueObjectsParams{Bucket: home, Batch: collectBatch})
	if err != nil || len(names) == 0 {
		return 0, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(deletesAtOnce)
	for _, name := range names {
		group.Go(func() error { return store.Delete(groupCtx, name) })
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return int64(len(names)), c.q.ForgetObjects(ctx, queries.ForgetObjectsParams{Names: names, WritableSeconds: 2 * urlLifetime.Seconds()})
}
