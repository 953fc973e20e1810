package server_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"paddock/vm/guest/files"
	"paddock/vm/guestpb"
)

const (
	missing   = guestpb.Cause_CAUSE_NO_SUCH_FILE
	denied    = guestpb.Cause_CAUSE_PERMISSION_DENIED
	notAFile  = guestpb.Cause_CAUSE_NOT_A_FILE
	notFolder = guestpb.Cause_CAUSE_NOT_A_DIRECTORY
)

func TestWrite(t *testing.T) {
	f := start(t)
	const name = "a/b/odd &name=?#%20\n"
	large := strings.Repeat(rand.Text(), 50000)
	for _, text := range []string{large, "", "short"} {
		entry := f.Put(name, text)
		f.Equal(fmt.Sprintf("%s %s %o %d", entry.GetPath(), entry.GetOwner(), entry.GetMode(), entry.GetSize()),
			fmt.Sprintf("%s/%s user 644 %d", f.home, name, len(text)))
		f.Equal(f.Get("~/"+name), text)
	}

	f.Shell("echo old >a/real; chmod 751 a/real; ln -s a/b short; ln -s ../real a/b/link; ln -s made dangling")
	_, err := f.WriteFile(f.Ctx, "short/link", "root", 0o600, strings.NewReader("new"))
	f.Must(err)
	f.Put("dangling", "!")
	f.Equal(f.Shell("stat -c '%a %u' a/real; readlink a/b/link; cat a/real made"), fmt.Sprintf("751 %d\n../real\nnew!", userID))
}

func TestCutUploadLeavesNothing(t *testing.T) {
	f := start(t)
	f.Put("kept", "old")
	broken := errors.New("the caller went away")
	for _, path := range []string{"kept", "new/folder/file"} {
		body, feed := io.Pipe()
		failed := make(chan error)
		go func() {
			_, err := f.WriteFile(f.Ctx, path, "", 0, io.MultiReader(body, iotest.ErrReader(broken)))
			failed <- err
		}()
		_, err := feed.Write(make([]byte, 1<<20))
		f.Must(err)
		f.Eventually("the upload is under way", func() bool { return f.Shell("find . -type f -size +100k") != "" })
		feed.Close()
		if err := <-failed; !errors.Is(err, broken) {
			t.Errorf("%s: %v", path, err)
		}
		f.Eventually("nothing is left", func() bool { return f.Shell("ls -A") == "kept" })
	}
	f.Equal(f.Get("kept"), "old")
}

func TestShrinkingDownloadFails(t *testing.T) {
	f := start(t)
	f.Shell("truncate -s 1G big")
	body, _, err := f.ReadFile(f.Ctx, "big", "")
	f.Must(err)
	defer body.Close()
	f.Shell(": >big")
	if n, err := io.Copy(io.Discard, body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("read %d bytes: %v", n, err)
	}
}

func TestTransferRefusals(t *testing.T) {
	f := start(t)
	f.Shell("mkfifo fifo; ln -s loop loop; touch file; mkdir dir")
	must(t, errors.Join(os.WriteFile(f.home+"/secret", nil, 0o640), os.Mkdir(f.home+"/closed", 0o700)))
	for path, cause := range map[string]guestpb.Cause{
		"fifo": notAFile, "dir": notAFile, "file/a": notFolder, "secret": denied, "closed/a": denied,
		"loop": invalid, "": invalid, "a\x00": invalid, strings.Repeat("a", 300): invalid, strings.Repeat("a/", 50000): invalid,
	} {
		_, _, err := f.ReadFile(f.Ctx, path, "")
		f.Refused(err, cause)
		_, err = f.WriteFile(f.Ctx, path, "", 0, rand.Reader) // refused long before its end
		f.Refused(err, cause)
	}
	_, _, err := f.ReadFile(f.Ctx, "none", "")
	f.Refused(err, missing)
	_, _, err = f.ReadFile(f.Ctx, "file", "ada")
	f.Refused(err, guestpb.Cause_CAUSE_UNKNOWN_USER)
	_, err = f.WriteFile(f.Ctx, "new/", "", 0, strings.NewReader(""))
	f.Refused(err, notAFile)
	_, err = f.WriteFile(f.Ctx, "new", "", 0o10000, strings.NewReader(""))
	f.Refused(err, invalid)

	must(t, os.Chown(f.home+"/secret", 0, userID+1))
	f.Get("secret") // through a supplementary group
}

func TestFolders(t *testing.T) {
	f := start(t)
	makeDir := func(path string) error {
		_, err := f.MakeDir(f.Ctx, &guestpb.MakeDirRequest{Path: path, Mode: 0o770})
		return err
	}
	move := func(from, to string) error {
		_, err := f.Move(f.Ctx, &guestpb.MoveRequest{Source: from, Destination: to})
		return err
	}
	remove := func(path string, recursive bool) error {
		_, err := f.Remove(f.Ctx, &guestpb.RemoveRequest{Path: path, Recursive: recursive})
		return err
	}
	f.Must(makeDir("a/b"))
	f.Refused(makeDir("a/b"), guestpb.Cause_CAUSE_FILE_EXISTS)
	f.Must(move("a/b", "c/d/e"))
	f.Refused(move("a/b", "x/y"), missing)
	f.Refused(move("c", "c/d/new/c"), invalid)
	f.Equal(f.Shell("ln -s c link; find [a-z] -printf '%p %m\n' | sort | xargs"), "a 755 c 755 c/d 755 c/d/e 770")

	link, err := f.Stat(f.Ctx, &guestpb.StatRequest{Path: "link"})
	f.Must(err)
	f.Equal(fmt.Sprint(link.GetType(), link.GetTargetType())+" "+link.GetSymlinkTarget(), "FILE_TYPE_SYMLINK FILE_TYPE_DIRECTORY c")
	f.Must(remove("link", true))
	f.Refused(remove("c", false), guestpb.Cause_CAUSE_DIRECTORY_NOT_EMPTY)
	f.Must(remove("c", true))
	f.Refused(remove("c", true), missing)
	f.Refused(remove("/", false), invalid)

	must(t, os.MkdirAll(f.home+"/roots/inner", 0o755))
	f.Refused(remove("roots", true), denied)
	f.Refused(makeDir("roots/mine"), denied)
	f.Refused(move("a", "roots/a"), denied)
}

func TestList(t *testing.T) {
	f := start(t)
	f.Shell(`seq -w 2500 | xargs touch $'z\xff' $'z\xfe'; mkfifo zz`)
	for _, limit := range []uint32{0, 1 << 31, 834} { // the last ends a page between the two odd names
		var names []string
		for req := (&guestpb.ListRequest{Path: ".", Limit: limit}); ; {
			page, err := f.List(f.Ctx, req)
			f.Must(err)
			if len(page.GetEntries()) > guestpb.MaxListEntries {
				t.Fatalf("a page has %d entries", len(page.GetEntries()))
			}
			for _, entry := range page.GetEntries() {
				names = append(names, entry.GetName())
			}
			if req.Cursor = page.GetNextCursor(); req.GetCursor() == "" {
				break
			}
		}
		if len(names) != 2503 || !slices.IsSorted(names) || len(slices.Compact(names)) != 2502 {
			t.Errorf("limit %d: listed %d names, up to %q", limit, len(names), names[len(names)-4:])
		}
	}
	_, err := f.List(f.Ctx, &guestpb.ListRequest{Path: "zz"})
	f.Refused(err, notFolder)
	_, err = f.List(f.Ctx, &guestpb.ListRequest{Path: ".", Cursor: "?"})
	f.Refused(err, invalid)
}

func TestWatch(t *testing.T) {
	f := start(t)
	f.Shell("mkdir -p w/old")
	flat, deep := f.StartWatch("w", false), f.StartWatch("w", true)
	f.Shell(": >w/old/x")
	f.Put("w/a", "text")
	f.Shell("chmod 600 w/a; mv w/a w/b; rm w/b")
	const common = "CREATE a,WRITE a,CHMOD a,RENAME a,CREATE b,REMOVE b"
	f.Equal(strings.Join(flat.Until("REMOVE b"), ","), common)
	f.Equal(strings.Join(deep.Until("REMOVE b"), ","), "CREATE old/x,"+common)

	f.Shell("mkdir -p w/n/e/w; : >w/n/e/w/x")
	deep.Until("CREATE n/e/w/x")
	f.Shell("mv w/n w/m")
	deep.Until("CREATE m/e/w/x")
	f.Shell(": >w/m/e/w/y; : >w/m/y")
	deep.Until("CREATE m/e/w/y")
	deep.Until("CREATE m/y")

	f.Shell("rm -r w")
	if deep.Until("REMOVE"); deep.Receive() || deep.Err() != nil {
		t.Errorf("after its folder went the watch gave %v, %v", deep.Msg(), deep.Err())
	}
}

func TestWatchOverflow(t *testing.T) {
	f := start(t)
	changes := f.StartWatch(".", true)
	// Long names fill the connection's buffers, and then the kernel's queue.
	name := f.home + "/" + strings.Repeat("x", 250)
	f.Put(name+"a", "")
	f.Put(name+"b", "")
	for range 50000 {
		must(t, errors.Join(os.Chmod(name+"a", 0o600), os.Chmod(name+"b", 0o600)))
	}
	f.Shell("mkdir missed")
	changes.Until("OVERFLOW")
	f.Put("missed/x", "")
	changes.Until("CREATE missed/x")
}

func TestWatchRefusals(t *testing.T) {
	f := start(t)
	refusal := func(path string) error {
		stream, err := f.Watch(f.Ctx, &guestpb.WatchRequest{Path: path, Recursive: true})
		f.Must(err)
		defer stream.Close()
		stream.Receive()
		return stream.Err()
	}
	f.Shell(fmt.Sprintf("touch file; mkdir empty many; cd many; seq %d | xargs mkdir", files.MaxWatchedFolders))
	must(t, os.Mkdir(f.home+"/closed", 0o700))
	f.Refused(refusal("none"), missing)
	f.Refused(refusal("file"), notFolder)
	f.Refused(refusal("closed"), denied)
	f.Refused(refusal("many"), guestpb.Cause_CAUSE_TOO_MANY_WATCHES)
	for range files.MaxWatches {
		f.StartWatch("empty", false)
	}
	f.Refused(refusal("empty"), guestpb.Cause_CAUSE_TOO_MANY_WATCHES)
}
