package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestPastedTextIsRefusedWithItsCause(t *testing.T) {
	inject := func(value string) string { return `{"allow": [{"host": "a.test", "inject": {"A": "` + value + `"}}]}` }
	for text, want := range map[string]string{
		inject(`Bearer\u00a0${secret.a}`):              "inject.A: has the invisible character U+00A0",
		inject(`a\u200b`):                              "U+200B",
		inject(`a\u0000`):                              "U+0000",
		inject(`\u001b[0m`):                            "U+001B",
		inject(``):                                     "inject.A: is empty",
		inject(` `):                                    "inject.A: is empty",
		"```yaml\ndefault: deny\n```\n":                "line 1 is a Markdown fence",
		"// mine\n{\"default\": \"deny\"}":             "line 1 has a comment",
		"{\"default\": \"deny\", // why\n\"deny\":[]}": "line 1 has a comment",
		"{\n/* why */\n\"default\": \"deny\"}":         "line 2 has a comment",
		"default:\u00a0deny\nallow: []":                "no-break space",
		"allow:\n\t- host: a.test\n":                   "spaces, not tabs",
		"allow:\n- host: https://a.test/x\n  port: 1":  "allow[0].port: unknown field",
		"{\n\t\"default\": \"deny\"":                   "is neither JSON nor YAML",
	} {
		_, err := Parse([]byte(text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, `"*"`) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
