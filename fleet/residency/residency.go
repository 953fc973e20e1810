// Package residency pins a tenant to the nodes with certain labels, and to a bucket.
// Placement and the catalog of snapshots read the pin in their own statements.
package residency

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/residency/internal/queries"
	"paddock/fleet/snapshots"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
)

const (
	maxLabels     = 16
	maxLabelBytes = 256
)

// Pin says where a tenant's sandboxes run, and where its snapshots and uploads are kept.
type Pin struct {
	Labels map[string]string `json:"labels"` // a node must have all
	Bucket string            `json:"bucket"`
}

var bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,31}$`)

// CheckBucketName refuses a name that a further bucket cannot have.
func CheckBucketName(name string) error {
	if !bucketName.MatchString(name) || name == snapshots.DefaultBucket {
		return fault.Invalidf("a bucket's name is 1 to 32 of a-z, 0-9 and -, other than %s", snapshots.DefaultBucket)
	}
	return nil
}

// OfferBuckets makes a server's buckets available for pins, and returns those in use that it lacks.
func OfferBuckets(ctx context.Context, database *db.DB, names []string) (missing []string, err error) {
	q := queries.New(database.System())
	if err := q.AddBuckets(ctx, names); err != nil {
		return nil, err
	}
	used, err := q.BucketsInUse(ctx)
	return slices.DeleteFunc(used, func(name string) bool { return name == snapshots.DefaultBucket || slices.Contains(names, name) }), err
}

// Get returns a tenant's pin, which for most has no labels and the default bucket.
func Get(ctx context.Context, database *db.DB, tenant id.Tenant) (Pin, error) {
	return get(ctx, queries.New(database.System()), tenant)
}

func get(ctx context.Context, q *queries.Queries, tenant id.Tenant) (Pin, error) {
	pin := Pin{Labels: map[string]string{}, Bucket: snapshots.DefaultBucket}
	row, err := q.Get(ctx, tenant)
	if errors.Is(err, pgx.ErrNoRows) {
		return pin, nil
	} else if err != nil {
		return pin, err
	}
	pin.Bucket = row.Bucket
	return pin, json.Unmarshal(row.NodeLabels, &pin.Labels)
}

// Set replaces the pin of by.Tenant. Nothing is ever moved, so it refuses a change for a tenant that has data.
func Set(ctx context.Context, database *db.DB, by tenants.Caller, pin Pin) error {
	pin.Bucket = cmp.Or(pin.Bucket, snapshots.DefaultBucket)
	labels, err := encodeLabels(pin.Labels)
	if err != nil {
		return err
	}
	return database.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		if known, err := q.Buckets(ctx); err != nil {
			return err
		} else if !slices.Contains(known, pin.Bucket) {
			return fault.Invalidf("no server has been started with a --tenant-bucket named %.40q; the buckets are %q", pin.Bucket, known)
		}
		// A placement reads the pin under the first lock, and all else after inserting a row that the second holds off.
		if _, err := quota.Lock(ctx, tx, by.Tenant); err != nil {
			return err
		}
		if err := q.LockTenant(ctx, by.Tenant); err != nil {
			return err
		}
		if was, err := get(ctx, q, by.Tenant); err != nil || was.Bucket == pin.Bucket && maps.Equal(was.Labels, pin.Labels) {
			return err
		}
		if has, err := q.CountData(ctx, string(by.Tenant)); err != nil {
			return err
		} else if has != (queries.CountDataRow{}) {
			return fault.New(fault.Conflict, "tenant_has_data",
				"the tenant has %d sandboxes, %d snapshots, %d open builds and %d uploads, which would stay where they are; pin a tenant before it has any",
				has.Sandboxes, has.Snapshots, has.Builds, has.Uploads)
		}
		if err := q.Set(ctx, queries.SetParams{TenantID: by.Tenant, NodeLabels: labels, Bucket: pin.Bucket}); err != nil {
			return err
		}
		return audit.Append(ctx, tx, by, audit.Entry{Action: "tenant.pin", Target: fmt.Sprintf("%s %s", pin.Bucket, labels)})
	})
}

func encodeLabels(labels map[string]string) ([]byte, error) {
	if len(labels) > maxLabels {
		return nil, fault.Invalidf("a pin has at most %d labels", maxLabels)
	}
	checked := map[string]string{}
	for name, value := range labels {
		if err := tenants.CheckText("a label", name+"="+value, maxLabelBytes); err != nil {
			return nil, err
		}
		checked[name] = value
	}
	return json.Marshal(checked)
}
