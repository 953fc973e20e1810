package client

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"paddock/api/wire"
)

// archiveOf takes "folder/", "link -> target", "hard = original" and "file", which holds four bytes.
func archiveOf(entries ...string) []byte {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Mode: 0o7777, Typeflag: tar.TypeDir}
		if name, target, ok := strings.Cut(entry, " -> "); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if name, target, ok := strings.Cut(entry, " = "); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, target
		} else if !strings.HasSuffix(entry, "/") {
			header.Typeflag, header.Size = tar.TypeReg, 4
		}
		if archive.WriteHeader(header) == nil {
			_, _ = archive.Write([]byte("sent")[:header.Size])
		}
	}
	archive.Close()
	return data.Bytes()
}

func downloadFrom(t *testing.T, handler http.HandlerFunc, local string, options FolderOptions) error {
	server := httptest.NewServer(handler)
	defer server.Close()
	c, _ := New(server.URL, testKey)
	return c.Files("sb1", "").DownloadFolder(t.Context(), "folder", local, options)
}

func TestAHostileArchiveIsRefusedByName(t *testing.T) {
	for want, entries := range map[string][]string{
		"../outside: the sandbox sent a name that is not within":   {"../outside"},
		"a/../../outside: the sandbox sent a name that is not wit": {"a/", "a/../../outside"},
		"link/x: the sandbox sent a name that is not in a folder":  {"a/", "link -> a", "link/x"},
		"mine/: a local file or link of that name is in the way":   {"mine/", "mine/outside"},
		"a: a local folder of that name is in the way":             {"a/", "a -> b"},
		"c: the folder is too large":                               {"a", "b", "c"},
	} {
		parent := t.TempDir()
		local := filepath.Join(parent, "target")
		if err := errors.Join(os.Mkdir(local, 0o755), os.Symlink("..", filepath.Join(local, "mine"))); err != nil {
			t.Fatal(err)
		}
		err := downloadFrom(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archiveOf(entries...)) }, local, FolderOptions{MaxBytes: 8})
		if beside, _ := os.ReadDir(parent); err == nil || !strings.Contains(err.Error(), want) || len(beside) != 1 {
			t.Errorf("%q gave %v and %v, want %s", entries, err, beside, want)
		}
	}
}

func TestAFolderThatIsCutShortIsAnErrorAndLeavesNoPartOfAFile(t *testing.T) {
	const entryBytes = 1024
	whole := archiveOf("first", "second")
	for _, length := range []int{entryBytes, entryBytes + 514} {
		for want, end := range map[string]func(http.ResponseWriter){
			"ended early":    func(http.ResponseWriter) {},
			"the connection": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
			"the cause": func(w http.ResponseWriter) {
				w.Header().Set(http.TrailerPrefix+wire.ProblemTrailer, base64.StdEncoding.EncodeToString([]byte(`{"detail":"the cause"}`)))
			},
		} {
			local := t.TempDir()
			err := downloadFrom(t, func(w http.ResponseWriter, _ *http.Request) {
				_, _ = w.Write(whole[:length])
				w.(http.Flusher).Flush()
				end(w)
			}, local, FolderOptions{})
			if left, _ := os.ReadDir(local); err == nil || !strings.Contains(err.Error(), want) || len(left) != 1 {
				t.Errorf("after %d bytes: got %v and %v, want %s", length, err, left, want)
			}
		}
	}
}

func TestNoArchiveWritesOrLinksOutsideItsFolder(t *testing.T) {
	base := t.TempDir()
	pathOf := func(parts ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3), func(parts []string) string { return strings.Join(parts, "/") })
	}
	rapid.Check(t, func(t *rapid.T) {
		parent, _ := os.MkdirTemp(base, "")
		defer os.RemoveAll(parent)
		local, bait := filepath.Join(parent, "target"), filepath.Join(parent, "b")
		if err := errors.Join(os.Mkdir(local, 0o755), os.WriteFile(bait, []byte("mine"), 0o600)); err != nil {
			t.Fatal(err)
		}
		root, _ := os.OpenRoot(local)
		defer root.Close()
		u := &unpacking{root: root, options: FolderOptions{MaxBytes: 1 << 20}, metered: func(r io.Reader) io.Reader { return r }}
		accepted := []string{"a/"}
		for range 30 { // a refusal ends an archive, so each entry is tried after those that were taken
			entry := pathOf("a", "b", "c", "..").Draw(t, "name") + rapid.SampledFrom([]string{"", "/", " -> ", " -> ", " = "}).Draw(t, "kind")
			if strings.HasSuffix(entry, " ") {
				entry += pathOf("a", "b", "c", "..", "..", ".").Draw(t, "target")
			}
			if u.all(bytes.NewReader(archiveOf(append(accepted, entry)...))) == nil && strings.HasSuffix(entry, "/") {
				accepted = append(accepted, entry)
			}
		}
		beside, _ := os.ReadDir(parent)
		if text, _ := os.ReadFile(bait); string(text) != "mine" || len(beside) != 2 {
			t.Fatalf("outside the folder are %v and %q", beside, text)
		}
		_ = filepath.Walk(local, func(path string, info fs.FileInfo, _ error) error {
			if to, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(to, local) || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
				t.Fatalf("%s, of the mode %s, leads to %s", path, info.Mode(), to)
			}
			return nil
		})
	})
}
