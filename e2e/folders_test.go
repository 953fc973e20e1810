package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"paddock/e2e/stack"
)

func (l *siteLab) testFolders(t *testing.T) {
	dir, remote := t.TempDir(), l.sandbox+":"
	local := func(script string) string {
		t.Helper()
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir = dir
		return wantCommand(t, cmd, 0, "")
	}
	cp := func(code int, words string, args ...string) {
		t.Helper()
		cmd := l.CLI(t, append([]string{"sandbox", "cp"}, args...)...)
		cmd.Dir = dir
		wantCommand(t, cmd, code, words)
	}
	const describe = `export LC_ALL=C; { find . -type f -printf '%p %m %Ts\n' -exec md5sum {} + -o -printf '%p %y %l\n'; } | sort | cat -v`
	local(`umask 022; mkdir -p tree/empty "tree/a b/$(printf '%0150d' 0)"; cd tree; head -c 2000000 /dev/urandom >big; : >"a b/é
x"; echo >"$(printf 'latin\351')"; echo true >run; chmod 755 run; touch -d 2020-02-02 run; ln -s ../run "a b/link"`)
	want := local("cd tree; " + describe)

	bar := l.onScreen(t, 100, "sandbox", "cp", filepath.Join(dir, "tree"), remote)
	bar.after("", `1\.9 MiB / 1\.9 MiB`)
	bar.wantExit(0)
	cp(0, "", "tree/.", remote+"contents/")
	cp(0, "", remote+"tree", "renamed")
	l.Sh(t, l.sandbox, "ln -s contents linked")
	cp(0, "", remote+"linked", "renamed/empty")
	local("mv renamed/empty/linked .")
	for what, got := range map[string]string{
		"in": l.Sh(t, l.sandbox, "cd tree; "+describe), "out": local("cd renamed; " + describe), "in by contents and out by a link": local("cd linked; " + describe),
	} {
		if got != want {
			t.Errorf("copied %s, the folder is\n%s\nwant\n%s", what, got, want)
		}
	}
	if archive := wantCommand(t, l.CLI(t, "sandbox", "cp", remote+"tree", "-"), 0, ""); !strings.Contains(archive, "ustar") {
		t.Error("a folder on standard output is not tar")
	}

	l.Sh(t, l.sandbox, "mkdir odd; cd odd; ln -s /etc out; ln -s ../tree up; echo >setuid; chmod 4755 setuid")
	cp(0, "up was left out", remote+"odd", ".")
	if _, err := os.Lstat(filepath.Join(dir, "odd/out")); !errors.Is(err, os.ErrNotExist) || stack.Must(os.Stat(filepath.Join(dir, "odd/setuid")))(t).Mode()&os.ModeSetuid != 0 {
		t.Error("a link out of the folder, or a setuid bit, was copied")
	}
	cp(1, "--max-mib", "--max-mib", "1", remote+"tree", "limited")
	cp(1, "permission_denied", "tree", remote+"/etc/")
	cp(1, "no_such_file", remote+"missing", "missing")
	// Whichever is listed first, one of these fails only after a part has been sent.
	l.Sh(t, l.sandbox, "mkdir one two; for f in {one,two}/{a,b}; do cp tree/big $f; done; chmod 0 one/a two/b")
	cp(1, "one/a", remote+"one", ".")
	cp(1, "two/b", remote+"two", ".")
}
