package snapshots

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"strings"
	"time"

	"paddock/fleet/snapshots/bucket"
	"paddock/fleet/snapshots/internal/queries"
	"paddock/fleet/snapshots/parts"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	partTimeout = 2 * time.Minute
	// uploadURLLifetime outlasts a worker's longest call.
	uploadURLLifetime = time.Hour
)

// StoreUpload writes body as the parts of an upload, which are collected once its
// row is gone. grow is told each part's size first, and may refuse it.
func (c *Catalog) StoreUpload(ctx context.Context, tenant id.Tenant, upload string, body io.Reader, grow func(bytes int) error) error {
	file, err := c.partsOf(ctx, tenant, upload)
	if err != nil {
		return err
	}
	home, err := c.q.BucketOf(ctx, tenant)
	if err != nil {
		return err
	}
	store, err := c.bucket(home)
	if err != nil {
		return err
	}
	var part bytes.Buffer
	for n := 0; n == 0 || part.Len() == parts.Bytes; n++ {
		part.Reset()
		if _, err := part.ReadFrom(io.LimitReader(body, parts.Bytes)); err != nil {
			return err
		}
		if err := grow(part.Len()); err != nil {
			return err
		}
		name := "uploads/" + strings.ToLower(rand.Text())
		err := c.q.RegisterPart(ctx, queries.RegisterPartParams{Name: name, Bucket: home, Upload: upload, N: int32(n), Tenant: string(tenant)})
		if err != nil {
			return err
		}
		putCtx, cancel := context.WithTimeout(ctx, partTimeout)
		err = store.Put(putCtx, name, file.Seal(n, part.Bytes()))
		cancel()
		if err != nil {
			return errBucket(err)
		}
	}
	return nil
}

// OpenUpload reads an upload for as long as ctx lasts.
func (c *Catalog) OpenUpload(ctx context.Context, tenant id.Tenant, upload string) (io.Reader, error) {
	file, err := c.partsOf(ctx, tenant, upload)
	if err != nil {
		return nil, err
	}
	objects, err := c.q.Parts(ctx, queries.PartsParams{UploadID: upload, TenantID: tenant})
	return file.Reader(len(objects), func(n int) (io.ReadCloser, error) {
		store, err := c.bucket(objects[n].Bucket)
		if err != nil {
			return nil, err
		}
		body, err := store.Get(ctx, objects[n].Name)
		if err != nil {
			return nil, errBucket(err)
		}
		return body, nil
	}), err
}

// SignUploadParts lets a worker that has the tenant's key read an upload.
func (c *Catalog) SignUploadParts(ctx context.Context, tenant id.Tenant, upload string) (*workerpb.Upload, error) {
	objects, err := c.q.Parts(ctx, queries.PartsParams{UploadID: upload, TenantID: tenant})
	signed := &workerpb.Upload{Id: upload, PartUrls: make([]string, len(objects))}
	for i := 0; i < len(objects) && err == nil; i++ {
		var store bucket.Bucket
		if store, err = c.bucket(objects[i].Bucket); err == nil {
			signed.PartUrls[i], err = store.SignGet(ctx, objects[i].Name, uploadURLLifetime)
		}
	}
	return signed, err
}

func (c *Catalog) partsOf(ctx context.Context, tenant id.Tenant, upload string) (parts.File, error) {
	key, err := c.keyring.SnapshotKey(ctx, tenant)
	if err != nil {
		return parts.File{}, err
	}
	return parts.NewFile(key[:], upload)
}

func errBucket(cause error) error {
	return fault.New(fault.Unavailable, "storage_unavailable", "the bucket cannot be reached, or is full").Because(cause)
}
