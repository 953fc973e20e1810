package bucket_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock/fleet/snapshots/bucket"
	"paddock/vm/snapshot"
	"paddock/vm/vmtest"
)

func requireFileCount(t *testing.T, dir string, want int) {
	t.Helper()
	if found, err := os.ReadDir(dir); err != nil || len(found) != want {
		t.Fatalf("the folder holds %v, want %d files: %v", found, want, err)
	}
}

func TestFolderNeverOverwrites(t *testing.T) {
	dir := t.TempDir()
	b := openFolder(t, dir)
	requireStatus(t, 200, "PUT", signPut(t, b, "a"), []byte("first"))
	requireStatus(t, 409, "PUT", signPut(t, b, "a"), []byte("other"))
	if got := requireStatus(t, 200, "GET", signGet(t, b, "a"), nil); string(got) != "first" {
		t.Errorf("holds %q", got)
	}
	requireFileCount(t, dir, 1)
}

func TestFolderKeepsNothingOfABadWrite(t *testing.T) {
	dir := t.TempDir()
	target, err := url.Parse(signPut(t, openFolder(t, dir), "a"))
	check(t, err)
	for rest, want := range map[string]int{
		"Content-Length: 100\r\n\r\ncut short":                             408,
		"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n":            411,
		fmt.Sprintf("Content-Length: %d\r\n\r\n", bucket.MaxObjectBytes+1): 413,
	} {
		conn, err := net.Dial("tcp", target.Host)
		check(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: bucket\r\n%s", target.RequestURI(), rest)
		check(t, conn.(*net.TCPConn).CloseWrite())
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		check(t, err)
		if resp.Body.Close(); resp.StatusCode != want {
			t.Errorf("%q gave %d, want %d", rest, resp.StatusCode, want)
		}
		requireFileCount(t, dir, 0)
	}
}

func TestFullFolder(t *testing.T) {
	vmtest.Need(t)
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	b := openFolder(t, dir)
	if _, err := upload(t, b, random(12<<20-1<<19), nil); !errors.Is(err, snapshot.ErrBucketFull) {
		t.Errorf("got %v", err)
	}
	requireFileCount(t, dir, 0)
}

func TestLostFolderIsAnOutage(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "bucket")
	b := openFolder(t, dir)
	check(t, os.Remove(dir))
	requireStatus(t, 500, "GET", signGet(t, b, "a"), nil)
	requireStatus(t, 500, "PUT", signPut(t, b, "a"), []byte("1"))
	if b.Check(t.Context()) == nil || b.Delete(t.Context(), "a") == nil {
		t.Error("Check or Delete passed")
	}
}

func TestOpenDropsOnlyStaleParts(t *testing.T) {
	dir, old := t.TempDir(), time.Now().Add(-2*time.Hour)
	for name, written := range map[string]time.Time{".part1": old, ".part2": time.Now(), "README.txt": old, "pack-a": old} {
		check(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		check(t, os.Chtimes(filepath.Join(dir, name), written, written))
	}
	requireObjects(t, openFolder(t, dir), map[string]int64{"pack/a": 0})
	requireFileCount(t, dir, 3)
	if _, err := os.Stat(filepath.Join(dir, ".part1")); err == nil {
		t.Error("the stale part is still there")
	}
}
