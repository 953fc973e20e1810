package dotenv_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"paddock/secrets/dotenv"
)

func parse(text string) ([]dotenv.Entry, error) { return dotenv.Parse(strings.NewReader(text)) }

func TestValues(t *testing.T) {
	for text, want := range map[string]string{
		"A=b":                        "b",
		"  export\tA = b c  ":        "b c",
		"A=":                         "",
		"A= # none":                  "",
		"A=b # comment":              "b",
		"A=b#c":                      "b#c",
		"A=#fff":                     "#fff",
		"A=YQ==":                     "YQ==",
		"A=it's":                     "it's",
		`A={"k": "v"}`:               `{"k": "v"}`,
		`A=C:\new`:                   `C:\new`,
		"A=$HOME ${B} $(id)":         "$HOME ${B} $(id)",
		`A=" b # c " # d`:            " b # c ",
		`A="1\n2\t\"3\" \\n \$x \d"`: "1\n2\t\"3\" \\n $x \\d",
		`A='1\n"2" $x\'`:             `1\n"2" $x\`,
		"A=`it's \"b\"`":             `it's "b"`,
		"A=\"1\r\n# 2\r\n\r\nB=3\"":  "1\n# 2\n\nB=3",
		"A=\"1\\\n2\"":               "12",
		"A=old\nA=new":               "new",
		"# caf\xe9\nA=\u00a0é\u200b": "é",
		"A=b\r\n\x1a":                "b",
	} {
		if got, err := parse(text); err != nil || len(got) != 1 || got[0].Name != "A" || got[0].Value != want {
			t.Errorf("%q: got %v, %v; want the value %q", text, got, err, want)
		}
	}
}

func TestEncodingsAndLineEndsAgree(t *testing.T) {
	const text = "# keys\nexport=1\n\nPEM='a\nb'\ndb.pass-word=pä🔑\n"
	want := []dotenv.Entry{{Name: "export", Value: "1", Line: 2}, {Name: "PEM", Value: "a\nb", Line: 4}, {Name: "db.pass-word", Value: "pä🔑", Line: 6}}
	for _, end := range []string{"\n", "\r\n", "\r"} {
		for _, mark := range []string{"", "\ufeff"} {
			plain := mark + strings.ReplaceAll(text, "\n", end)
			little, _ := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(plain)
			big, _ := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String(plain)
			for _, file := range []string{plain, little, big} {
				if got, err := parse(file); err != nil || !slices.Equal(got, want) {
					t.Errorf("%q: got %v, %v", file, got, err)
				}
			}
		}
	}
}

func TestErrorsGiveTheLineAndNoText(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nhunter2":               "line 2: expected NAME=value",
		"A: hunter2":                 "line 1: expected NAME=value",
		"\n\nhunter2+/x==":           "line 3: a name starts",
		"=hunter2":                   "line 1: a name starts",
		"A='1\n2'\nB=\"hunter2\nC=3": "line 3: the quote is never closed",
		"A=\"hunter2\nB=\"hunter2\"": "line 1: text follows the closing quote on line 2",
		"A=“hunter2”":                "line 1: the value starts with a curly quote",
		"A=hunter2\xe9":              "line 1: the value is not text",
		"A=hunter2\nB\x00=\x001\x00": "line 2: a name starts",
		strings.Repeat("A=hunter2\n", dotenv.MaxFileBytes/10+1): "at most",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
	entries, _ := parse("A=hunter2")
	if got := fmt.Sprintf("%v %#v", entries[0], entries[0]); got != "A (line 1) A (line 1)" {
		t.Errorf("an entry prints as %s", got)
	}
}

// FuzzParse checks that what was read can be written and read again.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"A=b # c\r\nexport B='d\ne'", "A=\"\\\"\\n\"\nA=`x`", "\xff\xfeA\x00=\x00b\x00", "A=\"b"} {
		f.Add(seed)
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`)
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > dotenv.MaxFileBytes/4 {
			t.Skip()
		}
		entries, err := parse(text)
		if failure, ok := errors.AsType[*dotenv.Error](err); err != nil && (!ok || failure.Line < 1 || failure.Line > len(text)) {
			t.Fatalf("an error with no line of the file: %v", err)
		}
		var written strings.Builder
		for _, entry := range entries {
			fmt.Fprintf(&written, "%s=\"%s\"\n", entry.Name, escape.Replace(entry.Value))
		}
		again, err := parse(written.String())
		if err != nil || !slices.EqualFunc(entries, again, func(a, b dotenv.Entry) bool { return a.Name == b.Name && a.Value == b.Value }) {
			t.Fatalf("%q came back as %v, %v", written.String(), again, err)
		}
	})
}
