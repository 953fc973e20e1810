package dockerfile

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

func plan(text string) ([]Step, error) {
	file, err := Parse([]byte(text), nil)
	if err != nil {
		return nil, err
	}
	steps, _, err := file.Plan(State{})
	return steps, err
}

func wantMistake(t *testing.T, err error, words string) {
	t.Helper()
	if _, ours := errors.AsType[*Error](err); !ours || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a mistake with %q", err, words)
	}
}

const sample = `ARG TAG=1
FROM image:$TAG AS only
ARG TAG
ARG GIVEN=default HIDDEN=arg
ENV A=new B=$A HIDDEN=env
LABEL ignored=yes
WORKDIR app
USER ${WHO:-nobody}
RUN echo $A \
  more
SHELL ["/bin/bash", "-ec"]
RUN <<END
one
two
END
COPY --chown=$GIVEN --chmod=750 a "b$TAG" ..
ENTRYPOINT ["serve"]
`

func TestPlan(t *testing.T) {
	windows := strings.ReplaceAll(sample, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, text := range []string{sample, "\ufeff" + windows, wide} {
		file, err := Parse([]byte(text), map[string]string{"GIVEN": "ada", "SPARE": ""})
		if err != nil {
			t.Fatal(err)
		}
		steps, final, err := file.Plan(State{Env: []string{"A=old"}, Workdir: "/srv", Cmd: []string{"bash"}})
		if err != nil {
			t.Fatal(err)
		}
		got := append([]string{file.From}, file.Notes...)
		for _, step := range steps {
			switch step.Kind {
			case KindRun:
				got = append(got, fmt.Sprintf("%d: %q as %s in %s with %s", step.Line, step.Argv, step.User, step.Workdir, step.Env))
			case KindCopy:
				got = append(got, fmt.Sprintf("%d: %q to %s for %s, %o", step.Line, step.Copy.Sources, step.Copy.Dest, step.Copy.Chown, *step.Copy.Mode))
			case KindWorkdir, KindSet:
			}
		}
		const setting = " as nobody in /srv/app with [A=new B=old HIDDEN=env TAG=1 GIVEN=ada]"
		want := []string{
			"image:1", "line 6: LABEL has no effect on a template", `no ARG uses the build argument "SPARE"`,
			`9: ["/bin/sh" "-c" "echo $A   more"]` + setting, `12: ["/bin/bash" "-ec" "one\ntwo\n"]` + setting, `16: ["a" "b1"] to /srv/ for ada, 750`,
		}
		wantFinal := State{Env: []string{"A=new", "B=old", "HIDDEN=env"}, User: "nobody", Workdir: "/srv/app", Entrypoint: []string{"serve"}}
		if diff := cmp.Diff(want, got) + cmp.Diff(wantFinal, final); diff != "" {
			t.Error(diff)
		}
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	for text, words := range map[string]string{
		"ARG A":                                   "has no FROM",
		"RUN true":                                "line 1: RUN comes before FROM",
		"FROM scratch":                            "line 1: FROM scratch",
		"ARG A\nFROM $A":                          "line 2: FROM $A names no image",
		"FROM --platform=linux/arm64 a":           "line 1: the platform",
		"FROM a\n\nFROM b":                        "line 3: a second FROM",
		"FROM a\nONBUILD RUN true":                `line 2: the instruction "ONBUILD"`,
		"FROM a\nRUN --mount=type=cache true":     "line 2: RUN --mount",
		"FROM a\nCOPY --from=b c d":               "line 2: COPY --from",
		"FROM a\nCOPY one":                        "line 2: COPY needs a source",
		"FROM a\nCOPY --chmod=u+x b c":            "line 2: --chmod takes an octal",
		"FROM a\nADD https://files.test/b c":      "line 2: ADD of a URL",
		"FROM a\nSHELL bash":                      "line 2: SHELL takes a JSON array",
		"FROM a\nWORKDIR $UNSET":                  "line 2: WORKDIR is empty",
		"FROM a\nENV A=\"open":                    "line 2: ",
		"FROM a\nRUN <<END\nnever ended":          "line 2: ",
		"FROM a\nRUN caf\xe9":                     "line 2: this is not UTF-8",
		"FROM a\nRUN [\"\\u0000\"]":               "line 2: RUN holds a NUL",
		"FROM a" + strings.Repeat("\nRUN :", 256): "line 257: a Dockerfile may have at most",
		"FROM a\nENV A=x" + strings.Repeat("\nENV A=$A$A$A$A", 40): "line 11: ",
		"FROM a\n" + strings.Repeat("#", MaxBytes):                 "larger than 256 KiB",
	} {
		_, err := plan(text)
		wantMistake(t, err, words)
	}
}

func FuzzPlan(f *testing.F) {
	f.Add(sample)
	f.Add("# escape=`\nFROM a\nENV A b\nENV B=${A//b/cc}\nCOPY <<-'A' <<B /c/\n\tone\nA\n$B\nB\nCMD []")
	f.Fuzz(func(t *testing.T, text string) {
		steps, err := plan(text)
		if err != nil {
			wantMistake(t, err, "")
		}
		for _, step := range steps {
			if !strings.HasPrefix(step.Workdir, "/") || step.Copy != nil && !strings.HasPrefix(step.Copy.Dest, "/") {
				t.Errorf("%+v has a relative path", step)
			}
		}
	})
}
