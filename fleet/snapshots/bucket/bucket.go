// Package bucket is the server's side of snapshot storage: it signs the URLs
// that workers read and write objects through, and lists and deletes objects.
// A bucket is a local folder or any S3 service.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"regexp"
	"time"
)

const (
	// MaxObjectBytes is the largest object that a folder bucket accepts.
	MaxObjectBytes = 512 << 20
	// MaxTTL is the longest life of a signed URL. The shortest is a second.
	MaxTTL = 7 * 24 * time.Hour

	maxNameBytes = 64
	checkTimeout = 10 * time.Second
)

var errMalformedURL = errors.New("the bucket URL is malformed; percent-encode any / ? # or % in its key and secret")

// Bucket stores objects that are written once. A name is at most 64 bytes: runs
// of a-z and 0-9 with single slashes between them.
type Bucket interface {
	// SignPut returns a URL to which the object can be PUT until ttl has passed.
	SignPut(ctx context.Context, name string, ttl time.Duration) (string, error)
	// SignGet returns a URL that serves the object, with ranges, until ttl has passed.
	SignGet(ctx context.Context, name string, ttl time.Duration) (string, error)
	// Put stores an object from the server itself.
	Put(ctx context.Context, name string, data []byte) error
	// Get reads an object on the server itself. The caller closes it.
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// Delete removes an object. It is no error if there is none.
	Delete(ctx context.Context, name string) error
	// List yields every object, in no set order. An error ends the sequence.
	List(ctx context.Context) iter.Seq2[Object, error]
	// Check reports whether the bucket can be reached. It writes nothing.
	Check(ctx context.Context) error
}

// Object is an object in a bucket.
type Object struct {
	Name string
	Size int64
}

// Config says where a bucket is.
type Config struct {
	// URL is one of
	//
	//	file:///path
	//	s3://[KEY:SECRET@]bucket[/prefix][?endpoint=http://host:port&region=r]
	//	http(s)://[KEY:SECRET@]host:port/bucket[/prefix][?region=r]
	//
	// Without a key, S3 credentials come from the AWS environment or from IAM.
	URL string
	// FolderBaseURL is where workers reach a folder bucket's handler, such as
	// https://10.0.0.1:7481/bucket/. S3 ignores it.
	FolderBaseURL string
	// SigningKey signs a folder bucket's URLs: at least 32 bytes, the same on
	// every server. S3 ignores it.
	SigningKey []byte
}

// Open returns the bucket that cfg names. A folder is made if it is missing, and
// its bucket is also an http.Handler, to be mounted at FolderBaseURL's path with
// no prefix stripped. An S3 bucket must exist, but Open does not contact it, so
// that a server can start during an outage: use Check.
func Open(_ context.Context, cfg Config) (Bucket, error) {
	u, err := url.Parse(cfg.URL)
	if err != nil {
		return nil, errMalformedURL // the parser's own message would quote the secret
	}
	switch u.Scheme {
	case "file":
		return openFolder(u, cfg)
	case "s3", "http", "https":
		return openS3(u)
	}
	return nil, errors.New("the bucket URL must start with file://, s3://, http:// or https://")
}

var namePattern = regexp.MustCompile(`^[a-z0-9]+(/[a-z0-9]+)*$`)

func checkName(name string) error {
	if len(name) > maxNameBytes || !namePattern.MatchString(name) {
		return fmt.Errorf("object name %.80q must be at most %d bytes: runs of a-z and 0-9 with single slashes between them", name, maxNameBytes)
	}
	return nil
}

func checkSigning(name string, ttl time.Duration) error {
	if ttl < time.Second || ttl > MaxTTL {
		return fmt.Errorf("a signed URL lasts from 1s to %v, not %v", MaxTTL, ttl)
	}
	return checkName(name)
}
