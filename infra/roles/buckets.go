package roles

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"

	"paddock/fleet/residency"
	"paddock/fleet/snapshots"
	"paddock/fleet/snapshots/bucket"
	"paddock/fleet/workerpb"
	"paddock/secrets"
)

const bucketKey secrets.Purpose = "bucket"

// openBuckets opens the catalog, with the operator's bucket and those that tenants can be pinned to.
func (s *Server) openBuckets(ctx context.Context, o ServerOptions) error {
	key, err := s.trust.keyring.Key(ctx, bucketKey)
	if err != nil {
		return err
	}
	folder, err := filepath.Abs(filepath.Join(o.Data, "bucket"))
	if err != nil {
		return err
	}
	if o.BucketURL == "" && o.Vault.Address != "" {
		o.Log.Warn("snapshots are kept in a folder of this server's; further servers need a --bucket-url that they all share", "folder", folder)
	}
	own, err := s.openBucket(ctx, cmp.Or(o.BucketURL, (&url.URL{Scheme: "file", Path: folder}).String()), "/bucket/", key[:])
	if err != nil {
		return err
	}
	s.watch("bucket", own.Check)
	s.snapshots = snapshots.NewCatalog(s.db, own, s.trust.keyring, o.BackupWindow)
	var names []string
	for name, address := range o.TenantBuckets {
		if err := residency.CheckBucketName(name); err != nil {
			return fmt.Errorf("--tenant-bucket: %w", err)
		}
		// With a key of its own, a URL that is signed for one folder opens no other.
		derived, err := hkdf.Key(sha256.New, key[:], nil, "paddock bucket "+name, len(key))
		if err != nil {
			return err
		}
		store, err := s.openBucket(ctx, address, "/buckets/"+name+"/", derived)
		if err != nil {
			return fmt.Errorf("--tenant-bucket %s: %w", name, err)
		}
		s.watch("bucket "+name, store.Check)
		s.snapshots.AddBucket(name, store)
		names = append(names, name)
	}
	missing, err := residency.OfferBuckets(ctx, s.db, names)
	if len(missing) > 0 {
		return fmt.Errorf("tenants are pinned to the buckets %q; give every server a --tenant-bucket NAME=URL for each", missing)
	}
	return err
}

// openBucket serves a bucket to workers under path, if it is a folder.
func (s *Server) openBucket(ctx context.Context, address, path string, key []byte) (bucket.Bucket, error) {
	store, err := bucket.Open(ctx, bucket.Config{URL: address, FolderBaseURL: "https://" + workerpb.ServerHost + path, SigningKey: key})
	if err != nil {
		return nil, err
	}
	if err := store.Check(ctx); err != nil {
		s.options.Log.Error("the bucket cannot be reached, so nothing can be suspended or woken until it can", "bucket", path, "error", err)
	}
	if folder, ok := store.(http.Handler); ok {
		s.forWorkers.Handle(path, folder)
	}
	return store, nil
}
