package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	s3Attempts = 3
	// s3Timeout bounds a call other than List, Put and Get.
	s3Timeout = 30 * time.Second
)

type s3 struct {
	client *minio.Client
	creds  *credentials.Credentials
	name   string
	prefix string // empty, or ending in a slash
}

func openS3(u *url.URL) (Bucket, error) {
	target, err := parseS3URL(u)
	if err != nil {
		return nil, err
	}
	options := &minio.Options{Creds: target.creds, Secure: target.secure, Region: target.region, MaxRetries: s3Attempts}
	if !s3utils.IsAmazonEndpoint(url.URL{Host: target.host}) {
		options.BucketLookup = minio.BucketLookupPath
	}
	client, err := minio.New(target.host, options)
	if err != nil {
		return nil, errors.New("the bucket's endpoint is not a valid host and port")
	}
	return &s3{client: client, creds: target.creds, name: target.bucket, prefix: target.prefix}, nil
}

func (s *s3) SignPut(ctx context.Context, name string, ttl time.Duration) (string, error) {
	return s.sign(ctx, "PUT", name, ttl)
}

func (s *s3) SignGet(ctx context.Context, name string, ttl time.Duration) (string, error) {
	return s.sign(ctx, "GET", name, ttl)
}

func (s *s3) sign(ctx context.Context, method, name string, ttl time.Duration) (string, error) {
	if err := checkSigning(name, ttl); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	u, err := s.client.Presign(ctx, method, s.name, s.prefix+name, ttl, nil)
	if err != nil {
		return "", s.failure("sign a URL", err)
	}
	return u.String(), nil
}

func (s *s3) Put(ctx context.Context, name string, data []byte) error {
	if err := checkName(name); err != nil {
		return err
	}
	options := minio.PutObjectOptions{DisableMultipart: true, DisableContentSha256: true}
	if _, err := s.client.PutObject(ctx, s.name, s.prefix+name, bytes.NewReader(data), int64(len(data)), options); err != nil {
		return s.failure("write "+name, err)
	}
	return nil
}

func (s *s3) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.name, s.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return nil, s.failure("read "+name, err)
	}
	return body, nil
}

func (s *s3) Delete(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	err := s.client.RemoveObject(ctx, s.name, s.prefix+name, minio.RemoveObjectOptions{})
	if err != nil && minio.ToErrorResponse(err).Code != minio.NoSuchKey {
		return s.failure("delete "+name, err)
	}
	return nil
}

func (s *s3) List(ctx context.Context) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for info := range s.client.ListObjectsIter(ctx, s.name, minio.ListObjectsOptions{Prefix: s.prefix, Recursive: true}) {
			if info.Err != nil {
				yield(Object{}, s.failure("list", info.Err))
				return
			}
			name := strings.TrimPrefix(info.Key, s.prefix)
			if checkName(name) == nil && !yield(Object{Name: name, Size: info.Size}, nil) {
				return
			}
		}
		if err := ctx.Err(); err != nil { // the client ends a cancelled listing as if it were whole
			yield(Object{}, err)
		}
	}
}

// Check lists, since a key may be allowed its prefix and nothing else of the bucket.
func (s *s3) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if value, err := s.creds.GetWithContext(s.client.CredContext()); err != nil || value.AccessKeyID == "" {
		return errors.New("no S3 credentials were found in the bucket URL, the AWS environment or IAM")
	}
	var err error
	for info := range s.client.ListObjectsIter(ctx, s.name, minio.ListObjectsOptions{Prefix: s.prefix, Recursive: true, MaxKeys: 1}) {
		if err = info.Err; err == nil {
			return nil
		}
		break
	}
	if err = errors.Join(err, ctx.Err()); err != nil {
		return s.failure("list", err)
	}
	return nil
}

func (s *s3) failure(action string, err error) error {
	var reply minio.ErrorResponse
	if errors.As(err, &reply) && reply.Code != "" {
		return fmt.Errorf("%s in S3 bucket %s: %s: %w", action, s.name, reply.Code, err)
	}
	return fmt.Errorf("%s in S3 bucket %s: %w", action, s.name, err)
}
