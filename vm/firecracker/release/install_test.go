package release

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"paddock/vm/firecracker/release/releasetest"
)

func publish(t *testing.T, entries []releasetest.Entry) string {
	t.Helper()
	archive := releasetest.Archive(t, entries)
	return releasetest.Serve(t, releasetest.Checksum(archive), releasetest.Send(archive))
}

func names(t *testing.T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	var all []string
	for _, entry := range entries {
		all = append(all, entry.Name())
	}
	return strings.Join(all, " ")
}

func TestInstallsAtOnceLeaveOneWholeRelease(t *testing.T) {
	url := publish(t, releasetest.Entries())
	cache := filepath.Join(t.TempDir(), "not", "yet", "made")
	var installs errgroup.Group
	for range 4 {
		installs.Go(func() error { return Install(t.Context(), url, cache) })
	}
	if err := installs.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := names(t, cache); got != "firecracker-v1.16.1" {
		t.Errorf("the cache holds %q", got)
	}
	if got := names(t, Dir(cache)); got != "firecracker jailer" {
		t.Errorf("the release's folder holds %q", got)
	}
	if binaries, err := Inspect(t.Context(), Dir(cache)); err != nil || binaries.Version != Version {
		t.Errorf("Inspect = %+v, %v", binaries, err)
	}
}

func TestFailedInstallLeavesNothing(t *testing.T) {
	good := releasetest.Archive(t, releasetest.Entries())
	checksum := releasetest.Checksum(good)
	outer := t.TempDir()
	cut := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(good)))
		_, _ = w.Write(good[:len(good)/2])
	}
	endless := func(w http.ResponseWriter, _ *http.Request) {
		block := make([]byte, 1<<20)
		for {
			if _, err := w.Write(block); err != nil {
				return
			}
		}
	}
	with := func(entry releasetest.Entry) string { return publish(t, append(releasetest.Entries(), entry)) }
	page := []byte("<html>Sign in to this network</html>")

	for _, c := range []struct{ name, url, want string }{
		{"wrong checksum", releasetest.Serve(t, releasetest.Checksum(page), releasetest.Send(good)), "the published one is"},
		{"checksum of another file", releasetest.Serve(t, strings.ReplaceAll(checksum, "x86_64", "aarch64"), releasetest.Send(good)), "gives no SHA-256"},
		{"page for a checksum", releasetest.Serve(t, string(page), releasetest.Send(good)), "gives no SHA-256"},
		{"huge checksum file", releasetest.Serve(t, strings.Repeat(checksum, 100), releasetest.Send(good)), "larger than"},
		{"cut transfer", releasetest.Serve(t, checksum, cut), "the transfer was cut"},
		{"endless transfer", releasetest.Serve(t, checksum, endless), "larger than"},
		{"no archive", releasetest.Serve(t, checksum, http.NotFound), "404 Not Found"},
		{"not an archive", releasetest.Serve(t, releasetest.Checksum(page), releasetest.Send(page)), "gzip"},
		{"no jailer", publish(t, releasetest.Entries()[:3]), "lacks " + releasetest.JailerEntry},
		{"climbing path", with(releasetest.Entry{Name: "../../escaped", Content: page}), "points outside"},
		{"absolute path", with(releasetest.Entry{Name: filepath.Join(outer, "escaped"), Content: page}), "points outside"},
		{"link for a program", publish(t, []releasetest.Entry{{Name: releasetest.FirecrackerEntry, Link: outer}}), "not a regular file"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cache := filepath.Join(outer, "cache")
			if err := Install(t.Context(), c.url, cache); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("Install = %v, want an error with %q", err, c.want)
			}
			if inside, beside := names(t, cache), names(t, outer); inside != "" || beside != "cache" {
				t.Errorf("left %q in the cache and %q around it", inside, beside)
			}
		})
	}
}

func TestStalledInstallEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	url := releasetest.Serve(t, releasetest.Checksum(nil), func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	cache := t.TempDir()
	if err := Install(ctx, url, cache); !errors.Is(err, context.Canceled) {
		t.Errorf("Install = %v", err)
	}
	if got := names(t, cache); got != "" {
		t.Errorf("left %q", got)
	}
}

func FuzzParseChecksum(f *testing.F) {
	f.Add(releasetest.Checksum(nil))
	f.Add("00 *" + archiveName)
	f.Fuzz(func(t *testing.T, listing string) {
		digest, err := parseChecksum(listing)
		if err == nil && (len(digest) != sha256.Size || !strings.Contains(listing, archiveName)) {
			t.Errorf("took %x from %q", digest, listing)
		}
	})
}
