package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func TestADownloadIsWholeOrChangesNothing(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	must(t, os.WriteFile(file, []byte("old"), 0o700))
	must(t, os.Symlink("file", link))
	c, _ := scripted(t, cutAfter("ne"), ok("new"))
	for _, want := range []string{"old", "new"} {
		if err := c.Files("sb1", "").Download(t.Context(), "f", link); isCut(err) != (want == "old") {
			t.Errorf("got %v", err)
		}
		contents, err := os.ReadFile(file)
		must(t, err)
		info, err := os.Stat(file)
		must(t, err)
		entries, err := os.ReadDir(dir)
		must(t, err)
		equal(t, []any{string(contents), info.Mode(), len(entries)}, []any{want, os.FileMode(0o700), 2})
	}
}

func TestAnUploadCarriesItsModeAndIsSentOnce(t *testing.T) {
	local := filepath.Join(t.TempDir(), "script")
	must(t, os.WriteFile(local, []byte("\xff"), 0o700))
	c, s := scripted(t, refuse(503, "down", true))
	if _, err := c.Files("sb1", "").Upload(t.Context(), local, "s"); !HasCode(err, "down") {
		t.Errorf("got %v", err)
	}
	equal(t, s.each(func(r seen) string { return r.line + " " + r.body }), []string{"PUT /v1/sandboxes/sb1/files?mode=0700&path=s \xff"})
}

func TestAnUploadWhoseSourceFailsIsCutAndSaysWhy(t *testing.T) {
	received := make(chan error, 1)
	c := connect(t, httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		received <- err
	})))
	source := io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<16)), iotest.ErrReader(io.ErrNoProgress))
	if _, err := c.Files("sb1", "").Write(t.Context(), "f", source, 0); !errors.Is(err, io.ErrNoProgress) || isCut(err) {
		t.Errorf("got %v", err)
	}
	if <-received == nil {
		t.Error("the server took half a file for a whole one")
	}
}

func TestAnUploadFromABlockedSourceCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := connect(t, httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		_, _ = io.Copy(io.Discard, r.Body)
	})))
	blocked, writer := io.Pipe()
	defer writer.Close()
	source := io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<16)), blocked)
	if _, err := c.Files("sb1", "").Write(ctx, "f", source, 0); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
