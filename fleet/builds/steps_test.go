package builds

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"paddock/fleet/builds/dockerfile"
	"paddock/fleet/templates/startup"
)

func TestSteps(t *testing.T) {
	recipe := Recipe{Image: "image", User: "user", Steps: []Step{
		{Kind: Copy, Upload: "u", Sources: []string{"a"}, Path: "."},
		{Kind: Arg, Vars: []Var{{"V", "1"}}},
		{Kind: Env, Vars: []Var{{"PATH", "/v${V}:$PATH$ABSENT"}}},
		{Kind: Workdir, Path: "app"},
		{Kind: Run, Command: "id", User: "root"},
		{Kind: Copy, Upload: "u", Sources: []string{"a"}, Path: "b", Owner: "0"},
	}}
	planned := must(must(recipe.source())(t).plan(recipe, dockerfile.State{Env: []string{"PATH=/bin"}, User: "nobody"}))(t)
	var got []string
	for _, a := range planned.actions {
		line := fmt.Sprint(a.User, " ", a.Workdir, a.Env)
		if a.Copy != nil {
			line += " " + a.Copy.Chown + " " + a.Copy.Dest
		}
		got = append(got, line)
	}
	want := []string{
		"user [PATH=/bin] user ./", "user [PATH=/bin V=1]", "user [PATH=/v1:/bin V=1]", "user /home/user/app[PATH=/v1:/bin V=1]",
		"root /home/user/app[PATH=/v1:/bin V=1]", "user /home/user/app[PATH=/v1:/bin V=1] 0 /home/user/app/b",
	}
	if diff := cmp.Diff(want, got) + cmp.Diff(dockerfile.State{Env: []string{"PATH=/v1:/bin"}, User: "user", Workdir: "/home/user/app"}, planned.final); diff != "" {
		t.Error(diff)
	}
}

func TestWhichStartCommandRuns(t *testing.T) {
	parent := startup.Commands{Start: "parent", Ready: "parent ready", User: "ada"}
	for _, c := range []struct {
		recipe          Recipe
		inherited, want startup.Commands
	}{
		{recipe: Recipe{Image: "a"}, want: startup.Commands{User: "root"}},
		{recipe: Recipe{Dockerfile: "FROM a\ncmd [\"it's\"]"}, want: startup.Commands{Start: `'entry' 'it'\''s'`, User: "root", Workdir: "/"}},
		{recipe: Recipe{Dockerfile: "FROM a\nUSER b\nCMD c", Start: "given"}, inherited: parent, want: startup.Commands{Start: "given", User: "b"}},
		{recipe: Recipe{Dockerfile: "FROM paddock/a\nUSER root"}, inherited: parent, want: parent},
		{recipe: Recipe{Template: "a", Ready: "own"}, inherited: parent, want: startup.Commands{Start: "parent", Ready: "own", User: "ada"}},
		{recipe: Recipe{Dockerfile: "FROM paddock/a\nENTRYPOINT []"}, inherited: parent, want: startup.Commands{User: "root", Workdir: "/"}},
	} {
		planned := must(must(c.recipe.source())(t).plan(c.recipe, dockerfile.State{Entrypoint: []string{"entry"}, Cmd: []string{"the image's"}}))(t)
		if diff := cmp.Diff(c.want, must(newConfig(c.recipe, planned, c.inherited))(t).Startup); diff != "" {
			t.Errorf("%+v: %s", c.recipe, diff)
		}
	}
}

func linesOf(failed bool, chunks ...string) (texts []string) {
	j := &journal{}
	output := j.output(1)
	for _, chunk := range chunks {
		output.write([]byte(chunk))
	}
	output.end(failed)
	for _, line := range j.pending {
		texts = append(texts, clean(line.Text))
	}
	return texts
}

func TestOutputBecomesLines(t *testing.T) {
	long := "x" + strings.Repeat("é", MaxLineBytes/2)
	got := linesOf(false, "a\r", "\n10%\r50%\r", "done\n\x1b[1;31mred\x1b[0m\x00\xff\n", long)
	if diff := cmp.Diff([]string{"a", "done", "red\ufffd\ufffd", strings.TrimSuffix(long, "é"), "é"}, got); diff != "" {
		t.Error(diff)
	}
	flood := strings.Repeat("noise\n", MaxOutputLines+1000) + "the reason"
	if got := linesOf(false, flood); len(got) != MaxOutputLines+1 || !strings.HasPrefix(got[MaxOutputLines], "1001 lines are left out") {
		t.Errorf("a flood left %d lines, ending in %q", len(got), got[len(got)-1])
	}
	if got := linesOf(true, flood); len(got) != MaxOutputLines+1+tailLines || got[len(got)-1] != "the reason" {
		t.Errorf("a flood that failed left %d lines, ending in %q", len(got), got[len(got)-1])
	}
}

func FuzzOutput(f *testing.F) {
	f.Add("a\r\n\x1b[1mb\rc\xff", 3)
	f.Fuzz(func(t *testing.T, text string, cut int) {
		cut = min(max(cut, 0), len(text))
		lines := linesOf(false, text)
		if !slices.Equal(lines, linesOf(false, text[:cut], text[cut:])) {
			t.Error("the lines depend on where the stream was cut")
		}
		for _, line := range lines {
			if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
				t.Errorf("%q is not one line of text", line)
			}
		}
	})
}
