package bucket_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/fleet/snapshots/bucket"
	"paddock/fleet/snapshots/bucket/buckettest"
	"paddock/vm/snapshot"
)

var signingKey = bytes.Repeat([]byte{7}, 32)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func random(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

func openFolder(t *testing.T, dir string) bucket.Bucket {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	b, err := bucket.Open(t.Context(), bucket.Config{URL: "file://" + dir, FolderBaseURL: server.URL + "/bucket", SigningKey: signingKey})
	check(t, err)
	mux.Handle("/bucket/", b.(http.Handler))
	return b
}

func openURL(t *testing.T, url string) bucket.Bucket {
	b, err := bucket.Open(t.Context(), bucket.Config{URL: url})
	check(t, err)
	return b
}

func signPut(t *testing.T, b bucket.Bucket, name string) string {
	url, err := b.SignPut(t.Context(), name, time.Hour)
	check(t, err)
	return url
}

func signGet(t *testing.T, b bucket.Bucket, name string) string {
	url, err := b.SignGet(t.Context(), name, time.Hour)
	check(t, err)
	return url
}

func send(t *testing.T, method, url string, body []byte) (status int, reply []byte) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
	check(t, err)
	resp, err := http.DefaultClient.Do(req)
	check(t, err)
	defer resp.Body.Close()
	reply, err = io.ReadAll(resp.Body)
	check(t, err)
	return resp.StatusCode, reply
}

func requireStatus(t *testing.T, want int, method, url string, body []byte) []byte {
	t.Helper()
	status, reply := send(t, method, url, body)
	if status != want {
		t.Fatalf("%s %s: %d %.300s, want %d", method, url, status, reply, want)
	}
	return reply
}

func requireObjects(t *testing.T, b bucket.Bucket, want map[string]int64) {
	t.Helper()
	got := map[string]int64{}
	for object, err := range b.List(t.Context()) {
		check(t, err)
		got[object.Name] = object.Size
	}
	if !maps.Equal(got, want) {
		t.Fatalf("lists %v, want %v", got, want)
	}
}

func TestFolder(t *testing.T) {
	runContract(t, func(t *testing.T) bucket.Bucket { return openFolder(t, filepath.Join(t.TempDir(), "new", "bucket")) })
}

func TestS3(t *testing.T) {
	url, prefixes := buckettest.S3(t), 0
	runContract(t, func(t *testing.T) bucket.Bucket {
		prefixes++ // p, pp, ppp: each must see only its own
		return openURL(t, strings.Replace(url, "?", "/team/"+strings.Repeat("p", prefixes)+"?", 1))
	})
	t.Run("URL forms", func(t *testing.T) { testS3Forms(t, url) })
}

func runContract(t *testing.T, open func(*testing.T) bucket.Bucket) {
	for name, test := range map[string]func(*testing.T, bucket.Bucket){
		"life of an object": testLife, "ranges": testRanges, "signatures": testSignatures,
		"bad input": testBadInput, "long listing": testLongListing, "snapshot": testSnapshot,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func testLife(t *testing.T, b bucket.Bucket) {
	check(t, b.Check(t.Context()))
	requireObjects(t, b, nil)
	data, put, get := random(5<<20), signPut(t, b, "pack/a/1"), signGet(t, b, "pack/a/1")
	requireStatus(t, 404, "GET", get, nil)
	requireStatus(t, 200, "PUT", put, data)
	requireStatus(t, 200, "PUT", put, data)
	requireStatus(t, 200, "PUT", signPut(t, b, "empty"), nil)
	if !bytes.Equal(requireStatus(t, 200, "GET", get, nil), data) {
		t.Error("read other bytes")
	}
	check(t, b.Check(t.Context()))
	requireObjects(t, b, map[string]int64{"pack/a/1": 5 << 20, "empty": 0})
	for range 2 {
		check(t, b.Delete(t.Context(), "pack/a/1"))
	}
	requireStatus(t, 404, "GET", get, nil)
	requireObjects(t, b, map[string]int64{"empty": 0})
}

func testRanges(t *testing.T, b bucket.Bucket) {
	data, remote := random(100_000), snapshot.HTTPRemote(http.DefaultClient, signer{b})
	requireStatus(t, 200, "PUT", signPut(t, b, "a"), data)
	for _, r := range []struct{ offset, length, end int64 }{
		{0, -1, 100_000}, {70_000, -1, 100_000}, {0, 1, 1}, {5, 0, 5}, {10, 65_000, 65_010}, {99_990, 500, 100_000},
	} {
		body, err := remote.Get(t.Context(), "a", r.offset, r.length)
		check(t, err)
		got, err := io.ReadAll(body)
		check(t, errors.Join(err, body.Close()))
		if !bytes.Equal(got, data[r.offset:r.end]) {
			t.Errorf("%+v gave %d bytes, or the wrong ones", r, len(got))
		}
	}
	if _, err := remote.Get(t.Context(), "a", 200_000, 1); !errors.Is(err, snapshot.ErrCorrupt) {
		t.Errorf("beyond the end: %v", err)
	}
}

func testSignatures(t *testing.T, b bucket.Bucket) {
	put, get := signPut(t, b, "first"), signGet(t, b, "first")
	requireStatus(t, 200, "PUT", put, []byte("1"))
	unsigned, _, _ := strings.Cut(get, "?")
	requireStatus(t, 403, "GET", unsigned, nil)
	requireStatus(t, 403, "GET", put, nil)
	requireStatus(t, 403, "PUT", get, []byte("1"))
	requireStatus(t, 403, "PUT", strings.Replace(put, "/first", "/second", 1), []byte("2"))
	requireStatus(t, 403, "GET", strings.Replace(get, "xpires=", "xpires=1", 1), nil)
	if status, _ := send(t, "DELETE", put, nil); status/100 != 4 {
		t.Errorf("DELETE gave %d", status)
	}
	requireObjects(t, b, map[string]int64{"first": 1})

	brief, err := b.SignGet(t.Context(), "first", time.Second)
	check(t, err)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if status, _ := send(t, "GET", brief, nil); status == 403 {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("an expired URL gives %d", status)
		}
	}
}

func testBadInput(t *testing.T, b bucket.Bucket) {
	for _, name := range []string{"", "/a", "a/", "a//b", "../a", "A", "a-b", "a?b", "a\n", strings.Repeat("a", 65)} {
		_, putErr := b.SignPut(t.Context(), name, time.Hour)
		_, getErr := b.SignGet(t.Context(), name, time.Hour)
		if putErr == nil || getErr == nil || b.Delete(t.Context(), name) == nil {
			t.Errorf("accepted the name %q", name)
		}
	}
	for _, ttl := range []time.Duration{-time.Hour, 0, bucket.MaxTTL + time.Second} {
		if _, err := b.SignPut(t.Context(), "a", ttl); err == nil {
			t.Errorf("signed for %v", ttl)
		}
	}
}

func testLongListing(t *testing.T, b bucket.Bucket) {
	remote, want := snapshot.HTTPRemote(http.DefaultClient, signer{b}), map[string]int64{}
	var puts errgroup.Group
	puts.SetLimit(16)
	for range 1100 { // more than a page
		name, err := remote.NewName(t.Context(), snapshot.KindPack)
		check(t, err)
		want[name] = 0
		puts.Go(func() error { return remote.Put(t.Context(), name, nil) })
	}
	check(t, puts.Wait())
	requireObjects(t, b, want)

	for _, err := range b.List(t.Context()) {
		check(t, err)
		break // panics if List goes on
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range b.List(ctx) {
		cancel()
	}
	if !errors.Is(last, context.Canceled) {
		t.Errorf("a cancelled listing ended with %v", last)
	}
}

// signer signs any name in a bucket.
type signer struct{ bucket.Bucket }

func (s signer) SignNew(ctx context.Context, kind snapshot.Kind, count int) (signed []snapshot.Signed, err error) {
	for range count {
		name := fmt.Sprintf("%s/%x", kind, random(16))
		url, err := s.SignPut(ctx, name, time.Hour)
		if err != nil {
			return nil, err
		}
		signed = append(signed, snapshot.Signed{Name: name, URL: url})
	}
	return signed, nil
}

func (s signer) SignRead(ctx context.Context, names []string) (urls []string, err error) {
	for _, name := range names {
		url, err := s.SignGet(ctx, name, time.Hour)
		if err != nil {
			return nil, err
		}
		urls = append(urls, url)
	}
	return urls, nil
}

var keys = snapshot.Keys{Own: snapshot.Key{1}, Platform: snapshot.Key{2}}

func newCache(t *testing.T) *snapshot.Cache {
	cache, err := snapshot.OpenCache(snapshot.CacheConfig{Dir: t.TempDir()})
	check(t, err)
	return cache
}

func upload(t *testing.T, b bucket.Bucket, disk []byte, parent *snapshot.Ref) (snapshot.Uploaded, error) {
	cache := newCache(t)
	entry, err := cache.Create("new", func(dir string) error { return os.WriteFile(filepath.Join(dir, "disk"), disk, 0o600) })
	check(t, err)
	return cache.Upload(t.Context(), entry, keys, parent, snapshot.HTTPRemote(http.DefaultClient, signer{b}))
}

func testSnapshot(t *testing.T, b bucket.Bucket) {
	disk := random(20 << 20)
	first, err := upload(t, b, disk, nil)
	check(t, err)
	copy(disk[5<<20:], random(1<<20))
	second, err := upload(t, b, disk, &snapshot.Ref{ID: "first", Manifest: first.Manifest, Keys: keys})
	check(t, err)
	var total int64
	for object, err := range b.List(t.Context()) {
		check(t, err)
		total += object.Size
	}
	if second.UploadedBytes > 2<<20 || total != first.UploadedBytes+second.UploadedBytes {
		t.Errorf("sent %d and %d bytes, and the bucket holds %d", first.UploadedBytes, second.UploadedBytes, total)
	}

	ref, remote := snapshot.Ref{ID: "second", Manifest: second.Manifest, Keys: keys}, snapshot.HTTPRemote(http.DefaultClient, signer{b})
	entry, err := newCache(t).Fetch(t.Context(), ref, remote)
	check(t, err)
	if got, err := os.ReadFile(filepath.Join(entry.Dir(), "disk")); err != nil || !bytes.Equal(got, disk) {
		t.Errorf("the disk differs: %v", err)
	}
	check(t, b.Delete(t.Context(), second.Packs[0]))
	if _, err := newCache(t).Fetch(t.Context(), ref, remote); !errors.Is(err, snapshot.ErrMissing) {
		t.Errorf("with a pack deleted: %v", err)
	}
}
