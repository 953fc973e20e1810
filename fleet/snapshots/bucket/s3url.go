package bucket

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	awsEndpoint = "https://s3.amazonaws.com"
	iamTimeout  = 5 * time.Second
)

// s3Target is what an S3 URL says.
type s3Target struct {
	host   string
	secure bool
	region string // empty to ask the service
	bucket string
	prefix string
	creds  *credentials.Credentials
}

var (
	prefixPattern = regexp.MustCompile(`^([A-Za-z0-9_-][A-Za-z0-9._-]{0,99}/){0,8}$`)
	regionPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`)
)

// parseS3URL quotes nothing in its errors: a secret that was not percent-encoded
// can turn up in any part of the URL.
func parseS3URL(u *url.URL) (s3Target, error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		return s3Target{}, errMalformedURL
	}
	endpoint, path := u.Scheme+"://"+u.Host, u.Path
	if u.Scheme == "s3" {
		endpoint, path = cmp.Or(query.Get("endpoint"), awsEndpoint), u.Host+u.Path
		query.Del("endpoint")
	}
	t := s3Target{region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))}
	if query.Del("region"); len(query) > 0 {
		return s3Target{}, errors.New("a bucket URL takes only the parameter region, and endpoint after s3://")
	}
	if !regionPattern.MatchString(t.region) {
		return s3Target{}, errors.New("the bucket's region must be letters, digits and hyphens")
	}

	at, err := url.Parse(strings.TrimSuffix(endpoint, "/"))
	if err != nil || at.Host == "" || at.Path != "" || at.RawQuery != "" || (at.Scheme != "http" && at.Scheme != "https") {
		return s3Target{}, errors.New("the bucket's endpoint must be http://host[:port] or https://host[:port]")
	}
	t.host, t.secure = at.Host, at.Scheme == "https"

	t.bucket, t.prefix, _ = strings.Cut(strings.Trim(path, "/")+"/", "/")
	if s3utils.CheckValidBucketNameStrict(t.bucket) != nil {
		return s3Target{}, errors.New("the bucket URL must name a bucket: 3 to 63 of a-z, 0-9, dots and hyphens")
	}
	if !prefixPattern.MatchString(t.prefix) {
		return s3Target{}, errors.New("the bucket's prefix must be at most 8 folder names of letters, digits, dots, hyphens and underscores")
	}
	t.creds, err = s3Credentials(u.User)
	return t, err
}

func s3Credentials(user *url.Userinfo) (*credentials.Credentials, error) {
	if user == nil {
		return credentials.NewChainCredentials([]credentials.Provider{
			&credentials.EnvAWS{},
			&credentials.FileAWSCredentials{},
			&credentials.IAM{Client: &http.Client{Timeout: iamTimeout}},
		}), nil
	}
	secret, _ := user.Password()
	if user.Username() == "" || secret == "" {
		return nil, errors.New("the bucket URL's credentials must be KEY:SECRET")
	}
	return credentials.NewStaticV4(user.Username(), secret, ""), nil
}
