package account

import (
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

const (
	passwd = "# note\nbroken\nuser:x:1000:1000::/home/user:/bin/bash\nhuge:x:4294967295:0::/:\nlost:x:7:7:::"
	groups = "user:x:1000:user\ncrew:x:20:ada,user\nother:x:21:username\n"
)

func TestLookup(t *testing.T) {
	user := func(gid uint32, groups ...uint32) User {
		return User{Name: "user", Home: "/home/user", Shell: "/bin/bash", UID: 1000, GID: gid, Groups: groups}
	}
	d := Parse(passwd, groups)
	for spec, want := range map[string]User{
		"":          user(1000, 1000, 20),
		"1000":      user(1000, 1000, 20),
		"user:crew": user(20, 20, 1000),
		"root":      {Name: "root", Home: "/root", Groups: []uint32{0}},
		"lost":      {Name: "lost", Home: "/", UID: 7, GID: 7, Groups: []uint32{7}},
		"55:66":     {Name: "55", Home: "/", UID: 55, GID: 66, Groups: []uint32{66}},
	} {
		got, err := d.Lookup(spec)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v %s", spec, err, diff)
		}
	}
	for _, spec := range []string{"ada", "broken", "huge", "4294967295", "-1", "user:", "user:none", ":crew"} {
		if _, err := d.Lookup(spec); guestpb.CauseOf(err) != guestpb.Cause_CAUSE_UNKNOWN_USER {
			t.Errorf("%q: %v", spec, err)
		}
	}
}

func TestSourceFollowsFiles(t *testing.T) {
	etc := t.TempDir()
	if err := unix.Mkfifo(filepath.Join(etc, "group"), 0o644); err != nil {
		t.Fatal(err)
	}
	source := NewSource(etc)
	if _, err := source.Current().Lookup("user"); err == nil {
		t.Error("found a user with no passwd file")
	}
	if err := os.WriteFile(filepath.Join(etc, "passwd"), []byte(passwd), 0o644); err != nil {
		t.Fatal(err)
	}
	current := source.Current()
	if _, err := current.Lookup("user"); err != nil {
		t.Error(err)
	}
	if source.Current() != current {
		t.Error("unchanged files were parsed again")
	}
}

func TestPath(t *testing.T) {
	for name, want := range map[string]string{
		"~": "/h", "~/a/": "/h/a", "~a": "/h/~a", ".": "/h", "a/../../../b": "/b", "//a": "/a",
		"": "", "a\x00": "", strings.Repeat("a", guestpb.MaxPathBytes): "",
	} {
		if got, err := (User{Home: "/h"}).Path(name); got != want || (err != nil) != (want == "") {
			t.Errorf("%.20q: got %q, %v; want %q", name, got, err, want)
		}
	}
}

func FuzzAccounts(f *testing.F) {
	f.Add(passwd, groups, "user:crew", "~/a")
	f.Fuzz(func(t *testing.T, passwd, groups, spec, name string) {
		d := Parse(passwd, groups)
		if _, err := d.Lookup("root"); err != nil {
			t.Fatal(err)
		}
		user, err := d.Lookup(spec)
		if err != nil {
			return
		}
		if user.Groups[0] != user.GID || max(user.UID, user.GID) == 1<<32-1 || strings.ContainsRune(user.Name+user.Shell, 0) {
			t.Fatalf("no process can run as %+v", user)
		}
		if got, err := user.Path(name); err == nil && (!path.IsAbs(got) || path.Clean(got) != got || strings.ContainsRune(got, 0)) {
			t.Fatalf("%q became %q", name, got)
		}
	})
}
