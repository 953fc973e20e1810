package dockerfile

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"paddock/vm/image/oci/ocitest"
)

var sampleContext = ocitest.Layer{
	ocitest.File("a.txt", "a"), ocitest.File("b.txt", "b"), ocitest.File("src/sub/c", "c"), ocitest.File("packed.gz", "\x1f\x8b"),
	ocitest.Symlink("src/link", "/a.txt"), ocitest.Symlink("up", "../outside"), ocitest.Symlink("loop", "loop"), ocitest.Hardlink("same", "b.txt"),
}

func pick(context []byte, instruction string) (*Selection, error) {
	steps, planErr := plan("FROM a\n" + instruction)
	opened, err := OpenContext(bytes.NewReader(context), int64(len(context)))
	if err = errors.Join(planErr, err); err != nil {
		return nil, err
	} else if len(steps) == 0 || steps[0].Copy == nil {
		return &Selection{}, nil
	}
	return opened.Select(steps[0])
}

// copied describes what an instruction writes, as PATH=CONTENT for a file or a link.
func copied(t *testing.T, context []byte, instruction string) (description, hash string) {
	t.Helper()
	selection, err := pick(context, instruction)
	if err != nil {
		t.Fatal(err)
	}
	var all []string
	for _, entry := range selection.Entries(false) {
		content, _ := io.ReadAll(entry.Open())
		all = append(all, strings.TrimSuffix(entry.Path+"="+entry.Link+string(content), "="))
	}
	return strings.Join(all, " "), selection.Hash
}

func TestCopy(t *testing.T) {
	for instruction, want := range map[string]string{
		"COPY a.txt /new":               "/new=a",
		"COPY a.txt same /in":           "/in/a.txt=a /in/same=b",
		"COPY *.txt *.absent /in/":      "/in/a.txt=a /in/b.txt=b",
		"COPY src /in":                  "/in/link=/a.txt /in/sub /in/sub/c=c",
		"COPY src/link /in/":            "/in/link=a",
		"COPY <<END /f\n${A:-set}\nEND": "/f=set\n",
	} {
		if got, _ := copied(t, sampleContext.Tar(t), instruction); got != want {
			t.Errorf("%s writes %q, not %q", instruction, got, want)
		}
	}
	for instruction, words := range map[string]string{
		"COPY absent /": `line 2: "absent" is not in the context`, "COPY ../a.txt /": "outside the context", "COPY up /": "outside the context",
		"COPY loop /": "40 symlinks", "COPY [ /": "not a valid pattern", "ADD packed.gz /": "unpack it in a RUN",
	} {
		_, err := pick(sampleContext.Tar(t), instruction)
		wantMistake(t, err, words)
	}
}

func TestCostlyPatternsAreRefused(t *testing.T) {
	var context ocitest.Layer
	for i := range 2000 {
		context = append(context, ocitest.File(strings.Repeat("a", 240)+strconv.Itoa(i), ""))
	}
	_, err := pick(context.Tar(t), "COPY *"+strings.Repeat("a", 3000)+"b /")
	wantMistake(t, err, "too long")
}

func TestKeepLinks(t *testing.T) {
	context := append(ocitest.Layer{ocitest.Symlink("dangling", "absent")}, sampleContext...).Tar(t)
	opened, err := OpenContext(bytes.NewReader(context), int64(len(context)))
	if err != nil {
		t.Fatal(err)
	}
	for source, want := range map[string]string{"dang*": "absent", "dangling": "absent", "src/link": "/a.txt", "up": "../outside", "a.txt": ""} {
		selection, err := opened.Select(Step{Copy: &Copy{Sources: []string{source}, Dest: "/in/", KeepLinks: true}})
		if err != nil {
			t.Fatal(err)
		}
		if entries := selection.Entries(true); len(entries) != 1 || entries[0].Link != want {
			t.Errorf("%s gives %+v, not a link to %q", source, entries, want)
		}
	}
}

func TestTheHashFollowsWhatIsCopied(t *testing.T) {
	hash := func(change func(*ocitest.Entry), others ...ocitest.Entry) string {
		entry := ocitest.File("src/a", "one")
		change(&entry)
		_, hash := copied(t, append(ocitest.Layer{entry}, others...).Tar(t), "COPY src /")
		return hash
	}
	first := hash(func(*ocitest.Entry) {})
	if hash(func(e *ocitest.Entry) { e.Uid, e.ModTime = 7, time.Unix(1e9, 0) }, ocitest.File("other", "")) != first {
		t.Error("an owner, a time or another file changed the hash")
	}
	for what, change := range map[string]func(*ocitest.Entry){
		"content": func(e *ocitest.Entry) { e.Content = "two" }, "mode": func(e *ocitest.Entry) { e.Mode = 0o755 }, "name": func(e *ocitest.Entry) { e.Name = "src/b" },
	} {
		if hash(change) == first {
			t.Errorf("the hash ignores a file's %s", what)
		}
	}
}

func TestPack(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{".dockerignore": "\ufeff.*\r\nlogs\r\n!logs/keep\r\n", "logs/keep": "kept", "logs/drop": "", ".git/HEAD": "", "main": "m"} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	var first, second bytes.Buffer
	if err := errors.Join(Pack(&first, dir), os.Chtimes(filepath.Join(dir, "main"), time.Time{}, time.Unix(1e9, 0)), Pack(&second, dir)); err != nil {
		t.Fatal(err)
	}
	if got, _ := copied(t, first.Bytes(), "COPY . /"); got != "/logs /logs/keep=kept /main=m" || !bytes.Equal(first.Bytes(), second.Bytes()) {
		t.Errorf("it packed %q, or other bytes after a file's time had changed", got)
	}
}

func TestBadContexts(t *testing.T) {
	for words, context := range map[string][]byte{
		`has ".." in it`:            ocitest.Layer{ocitest.File("../a", "")}.Tar(t),
		"a symlink or a file":       ocitest.Layer{ocitest.Symlink("a", "/b"), ocitest.File("a/c", "")}.Tar(t),
		"not a file in the context": ocitest.Layer{ocitest.Hardlink("a", "/absent")}.Tar(t),
		"not a whole tar file":      sampleContext.Tar(t)[:1100],
	} {
		_, err := pick(context, "COPY . /")
		wantMistake(t, err, words)
	}
	var bomb bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&bomb, gzip.BestSpeed)
	for range 2 * freeBytes >> 20 {
		_, _ = packer.Write(make([]byte, 1<<20))
	}
	packer.Close()
	wantMistake(t, Unzip(io.Discard, bytes.NewReader(bomb.Bytes()[:100])), "damaged")
	wantMistake(t, Unzip(io.Discard, &bomb), "unpacks to more than")
}

func FuzzSelect(f *testing.F) {
	f.Add(sampleContext.Tar(f), "src *.txt")
	f.Fuzz(func(t *testing.T, context []byte, sources string) {
		selection, err := pick(context, "COPY "+sources+" /in/")
		if err != nil {
			wantMistake(t, err, "")
			return
		}
		for _, entry := range selection.Entries(true) {
			if !strings.HasPrefix(entry.Path, selection.copy.Dest) && entry.Path != selection.copy.Dest {
				t.Errorf("%q is not in %q", entry.Path, selection.copy.Dest)
			}
		}
	})
}
