package builds

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/builds/internal/queries"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/quota"
)

const (
	// MaxUploadBytes is the size of the largest archive or context.
	MaxUploadBytes = 16 << 30
	// SHA256Prefix begins a hash that is checked against the contents.
	SHA256Prefix = "sha256-"

	// Beyond half of either of these, a tenant's older uploads make way for a new one.
	maxTenantUploadBytes = 2 * MaxUploadBytes
	maxTenantUploads     = 10_000
	keepUploads          = 7 * 24 * time.Hour
)

var hashPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// upload is stored in a plan, so the JSON names never change.
type upload struct {
	ID     string `json:"id"`
	SHA256 string `json:"sha256"`
}

func checkHash(hash string) error {
	if !hashPattern.MatchString(hash) {
		return fault.Invalidf("an upload's hash has 1 to 128 letters, digits, - and _")
	}
	return nil
}

// useUpload also keeps it from expiring.
func (t *txn) useUpload(hash string) (upload, error) {
	if err := checkHash(hash); err != nil {
		return upload{}, err
	}
	row, err := t.q.UseUpload(t.ctx, hash)
	if errors.Is(err, pgx.ErrNoRows) {
		return upload{}, fault.New(fault.NotFound, "upload_not_found", "nothing has been uploaded as %s, or it has expired", hash)
	}
	return upload{ID: row.ID, SHA256: row.Sha256}, err
}

// HasUpload reports whether the tenant has an upload under a hash, and keeps it from expiring.
// The hash is the client's: 1 to 128 letters, digits, - and _.
func (s *Service) HasUpload(ctx context.Context, caller tenants.Caller, hash string) (bool, error) {
	return guarded(ctx, s, caller, writes, "upload.read", hash, func(t *txn) (bool, error) {
		_, err := t.useUpload(hash)
		if fault.Is(err, fault.NotFound) {
			return false, nil
		}
		return err == nil, err
	})
}

// Upload stores a tar under a hash, in place of any earlier one, and returns its size.
func (s *Service) Upload(ctx context.Context, caller tenants.Caller, hash string, body io.Reader) (int64, error) {
	const action = "upload.put"
	fresh, err := guarded(ctx, s, caller, writes, action, hash, func(t *txn) (string, error) {
		if err := checkHash(hash); err != nil {
			return "", err
		}
		if _, err := quota.AdmitStorage(ctx, t.tx, caller.Tenant); err != nil {
			return "", err
		}
		fresh := strings.ToLower(rand.Text())
		return fresh, errors.Join(t.lock(), evictUploads(ctx, t.q), t.q.InsertUpload(ctx, queries.InsertUploadParams{ID: fresh, TenantID: caller.Tenant}))
	})
	if err != nil {
		return 0, err
	}
	size, sum, err := s.store(ctx, caller, fresh, body)
	if claimed, checked := strings.CutPrefix(hash, SHA256Prefix); err == nil && checked && claimed != sum {
		err = fault.New(fault.Invalid, "hash_mismatch", "what arrived has the hash %s%s", SHA256Prefix, sum)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
		defer cancel()
		_ = s.system.DeleteUpload(ctx, fresh) // or Prune does
		return 0, s.audit.Refused(ctx, caller, action, hash, err)
	}
	return change(ctx, s, caller, action, hash, func(t *txn) (int64, error) {
		if err := t.q.UnnameUpload(ctx, hash); err != nil {
			return 0, err
		}
		named, err := t.q.NameUpload(ctx, queries.NameUploadParams{Upload: fresh, Hash: hash, Sha256: sum})
		if err == nil && named == 0 {
			err = fault.Invalidf("the upload was too slow, and has expired")
		}
		return size, err
	})
}

func (s *Service) store(ctx context.Context, caller tenants.Caller, fresh string, body io.Reader) (size int64, sum string, err error) {
	hash := sha256.New()
	err = s.snapshots.StoreUpload(ctx, caller.Tenant, fresh, io.TeeReader(body, hash), func(more int) error {
		if size += int64(more); size > MaxUploadBytes {
			return fault.New(fault.TooLarge, "too_large", "an upload can be at most %d GiB", MaxUploadBytes>>30)
		}
		return s.transact(ctx, caller, func(t *txn) error {
			has, err := t.q.GrowUpload(ctx, queries.GrowUploadParams{Upload: fresh, More: int64(more)})
			if err == nil && (has.Uploads > maxTenantUploads || has.Bytes+int64(more) > maxTenantUploadBytes) {
				return fault.New(fault.Limited, "too_many_uploads",
					"a tenant's uploads can be %d in number and %d GiB in all; those not used for an hour make way", maxTenantUploads, maxTenantUploadBytes>>30)
			}
			return err
		})
	})
	return size, hex.EncodeToString(hash.Sum(nil)), err
}

func evictUploads(ctx context.Context, q *queries.Queries) error {
	return q.EvictUploads(ctx, queries.EvictUploadsParams{KeepSeconds: keepUploads.Seconds(), KeepBytes: maxTenantUploadBytes / 2, KeepUploads: maxTenantUploads / 2})
}
