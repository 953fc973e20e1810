package bucket_test

import (
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"paddock/fleet/snapshots/bucket"
)

func TestBadConfigsNameTheCauseAndNotTheSecret(t *testing.T) {
	folder := "file://" + t.TempDir()
	for _, test := range []struct {
		cfg  bucket.Config
		says string
	}{
		{bucket.Config{}, "must start with"},
		{bucket.Config{URL: "key:hunter2@bucket"}, "must start with"},
		{bucket.Config{URL: "s3://key:hunter2/x@bucket"}, "percent-encode"},
		{bucket.Config{URL: "s3://key:12/hunter2@bucket"}, "percent-encode"},
		{bucket.Config{URL: "s3://key:12?hunter2@bucket"}, "percent-encode"},
		{bucket.Config{URL: "s3://key:12#hunter2@bucket"}, "percent-encode"},
		{bucket.Config{URL: "s3://key:hunter2%zz@bucket"}, "percent-encode"},
		{bucket.Config{URL: "s3://hunter2@bucket"}, "KEY:SECRET"},
		{bucket.Config{URL: "s3://key:hunter2@"}, "must name a bucket"},
		{bucket.Config{URL: "http://key:hunter2@127.0.0.1:1"}, "must name a bucket"},
		{bucket.Config{URL: "s3://key:hunter2@bucket/a/../b"}, "prefix"},
		{bucket.Config{URL: "s3://bucket?secret=hunter2"}, "only the parameter"},
		{bucket.Config{URL: "s3://key:hunter2@bucket?endpoint=127.0.0.1:1"}, "endpoint must be"},
		{bucket.Config{URL: "s3://key:hunter2@bucket?region=a%20b"}, "region"},
		{bucket.Config{URL: "file://relative/path"}, "absolute path"},
		{bucket.Config{URL: folder, FolderBaseURL: "http://127.0.0.1:1/bucket/", SigningKey: []byte("hunter2")}, "signing key"},
		{bucket.Config{URL: folder, SigningKey: signingKey}, "workers reach it"},
		{bucket.Config{URL: "file:///dev/null/a", FolderBaseURL: "http://127.0.0.1:1/", SigningKey: signingKey}, "not a directory"},
	} {
		if _, err := bucket.Open(t.Context(), test.cfg); err == nil || !strings.Contains(err.Error(), test.says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", test.cfg.URL, err, test.says)
		}
	}
}

func testS3Forms(t *testing.T, given string) {
	u, err := url.Parse(given)
	check(t, err)
	key, endpoint := u.User.Username(), u.Query().Get("endpoint")
	secret, _ := u.User.Password()
	host := strings.TrimPrefix(endpoint, "http://")
	t.Setenv("AWS_ACCESS_KEY_ID", key)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	t.Setenv("AWS_SESSION_TOKEN", "")

	requireStatus(t, 200, "PUT", signPut(t, openURL(t, given), "forms/a"), []byte("1"))
	for _, form := range []string{
		fmt.Sprintf("http://%s:%s@%s/%s/forms/", key, secret, host, u.Host),
		fmt.Sprintf("s3://%s/forms?endpoint=%s/", u.Host, endpoint),
	} {
		b := openURL(t, form)
		check(t, b.Check(t.Context()))
		requireObjects(t, b, map[string]int64{"a": 1})
		requireStatus(t, 200, "GET", signGet(t, b, "a"), nil)
	}

	for form, says := range map[string]string{
		strings.Replace(given, secret, "hunter2", 1):      "SignatureDoesNotMatch",
		strings.Replace(given, "@"+u.Host, "@absent", 1):  "NoSuchBucket",
		strings.Replace(given, host, closedAddress(t), 1): "connection refused",
	} {
		err := openURL(t, form).Check(t.Context())
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func closedAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}
