package netrules

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"paddock/egress/policy"
	"paddock/tenants/fault"
)

const (
	open     = `{"default": "allow", "deny": [{"host": "banned.test"}]}`
	readOnly = `{"allow": [{"host": "*.mirror.test", "methods": ["GET"]}, {"host": "git.test", "inject": {"X-Base": "${secret.base}"}}]}`
)

func translate(t *testing.T, settings, base string) (Translation, error) {
	t.Helper()
	var s Settings
	profile, err := policy.Parse([]byte(base))
	if err != nil || json.Unmarshal([]byte(settings), &s) != nil {
		t.Fatalf("%s over %s: %v", settings, base, err)
	}
	return Translate(s, profile)
}

// outcome is "deny", or "allow" and the headers that are set, with each secret's value or else its name.
func outcome(t *testing.T, translated Translation, request string) string {
	t.Helper()
	compiled, err := policy.Compile("", translated.Profile, nil)
	if err != nil {
		t.Fatal(err)
	}
	method, url, _ := strings.Cut(request, " ")
	decision, err := compiled.Explain(method, url)
	if err != nil || !decision.Allow {
		return "deny"
	}
	text := "allow"
	if decision.Inject == nil {
		return text
	}
	for _, header := range decision.Inject.Headers() {
		value, _ := header.Value(func(ref policy.SecretRef) string {
			if i := slices.IndexFunc(translated.Literals, func(l Literal) bool { return l.Name == ref.Name }); i >= 0 {
				return "<" + translated.Literals[i].Value + ">"
			}
			return "$" + ref.Name
		})
		text += " " + header.Name + "=" + value
	}
	return text
}

func headers(host, fields string) string {
	return fmt.Sprintf(`%q: [{"transform": {"headers": {%s}}}]`, host, fields)
}

func TestTranslate(t *testing.T) {
	for _, c := range []struct {
		settings, base string
		want           map[string]string
	}{
		{`{"internet": false}`, open, map[string]string{"GET a.test": "deny", " tcp://8.8.8.8:22": "deny"}},
		{`{"denyOut": ["0.0.0.0/0"], "allowOut": ["*.A.test", "8.8.8.8/24", "banned.test"]}`, open, map[string]string{
			"POST b.a.test": "allow", "GET a.test": "deny", " tcp://8.8.8.9:5432": "allow", " tcp://8.8.9.8:443": "deny", "GET banned.test": "deny",
		}},
		{`{"denyOut": ["0.0.0.0/0"], "allowOut": ["*"]}`, open, map[string]string{"GET a.test": "allow", "GET banned.test": "deny"}},
		{`{"denyOut": ["8.8.8.0/24"], "allowOut": ["8.8.8.8"]}`, open, map[string]string{
			" tcp://8.8.8.8:22": "allow", " tcp://8.8.8.9:22": "deny", " tcp://8.8.9.8:22": "allow",
		}},
		{`{"denyOut": ["8.8.8.8"]}`, readOnly, map[string]string{"GET a.mirror.test": "allow", "GET a.test": "deny"}},
		{`{"denyOut": ["8.8.8.8"]}`, `{"default": "allow", "report_only": true}`, map[string]string{" tcp://8.8.8.8:22": "deny"}},
		{`{"allowOut": ["a.test"]}`, readOnly, map[string]string{"GET a.test": "allow", "GET git.test": "allow X-Base=$base", "GET b.test": "deny"}},
		{`{"rules": {` + headers("*.test", `"a": "Bearer one", "Api-Version": "2"`) + `}}`, readOnly, map[string]string{
			"GET a.mirror.test": "allow A=Bearer <one> Api-Version=2", "POST a.mirror.test": "deny", "GET http://a.mirror.test": "allow",
			"GET git.test": "allow A=Bearer <one> Api-Version=2 X-Base=$base", "GET a.test": "deny",
		}},
		{
			`{"rules": {` + headers("*.test", `"A": "wide"`) + `,` + headers("*.b.test", `"B": "k=${e2b.secrets.Key}"`) + `,` + headers("c.b.test", ``) + `}}`, open,
			map[string]string{"GET a.test": "allow A=<wide>", "GET a.b.test": "allow B=k=$key", "GET c.b.test": "allow", "GET banned.test": "deny"},
		},
	} {
		translated, err := translate(t, c.settings, c.base)
		if err != nil {
			t.Fatalf("%s: %v", c.settings, err)
		}
		for request, want := range c.want {
			if got := outcome(t, translated, request); got != want {
				t.Errorf("%s: %s: got %q, want %q", c.settings, request, got, want)
			}
		}
	}
}

func TestALiteralIsKeptNowhereElse(t *testing.T) {
	first, err := translate(t, `{"rules": {`+headers("a.test", `"Authorization": "Bearer hunter2"`)+`}}`, open)
	stored, _ := json.Marshal([]any{first.Profile, first.Redacted, fmt.Sprint(first.Literals)})
	if err != nil || len(first.Literals) != 1 || strings.Contains(string(stored), "hunter2") {
		t.Fatalf("%s, %v", stored, err)
	}
	// What a client reads back, it can send again.
	shown, _ := json.Marshal(first.Redacted)
	second, err := translate(t, string(shown), open)
	if got, want := outcome(t, second, "GET a.test"), "allow Authorization=Bearer $"+first.Literals[0].Name; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestRefusals(t *testing.T) {
	for settings, words := range map[string]string{
		`{"denyOut": ["a.test"]}`:                                                   "no names",
		`{"allowOut": ["a.test", "8.8.8.8/33"]}`:                                    "allowOut[1]",
		`{"allowOut": ["a.test"], "denyOut": ["8.8.8.8"]}`:                          "put 0.0.0.0/0 in denyOut",
		`{"rules": {"*": []}}`:                                                      "no host",
		`{"rules": {"a.test": [], "A.test.": []}}`:                                  "twice",
		`{"rules": {` + headers("a.test", `"A": "${e2b.identity.tokens.a}"`) + `}}`: "iam",
		`{"rules": {` + headers("a.test", `"A": "hunter2\r\nB: c"`) + `}}`:          "control character",
		`{"rules": {` + headers("a.test", `"Host": "hunter2"`) + `}}`:               "manages this header",
		`{"rules": {` + headers("a.test", `"A": "${e2b.secrets.a b}"`) + `}}`:       "a reference is",
	} {
		if _, err := translate(t, settings, readOnly); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", settings, err, words)
		}
	}
}

// Over the open internet, an address is reached just when E2B would reach it.
func TestAllowWins(t *testing.T) {
	address := func(last int) netip.Addr { return netip.AddrFrom4([4]byte{8, 8, 8, byte(last)}) }
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return netip.PrefixFrom(address(rapid.IntRange(0, 63).Draw(t, "at")), rapid.SampledFrom([]int{0, 7, 26, 28, 29, 31, 32}).Draw(t, "bits")).String()
	}), 0, 4)
	rapid.Check(t, func(rt *rapid.T) {
		lists := Lists{Allow: ranges.Draw(rt, "allow"), Deny: ranges.Draw(rt, "deny")}
		translated, err := Translate(Settings{Lists: lists}, policy.Profile{Default: policy.DefaultAllow})
		if err != nil {
			rt.Fatal(err)
		}
		compiled, _ := policy.Compile("", translated.Profile, nil)
		for last := range 66 {
			holds := func(text string) bool { return netip.MustParsePrefix(text).Contains(address(last)) }
			want := slices.ContainsFunc(lists.Allow, holds) || !slices.ContainsFunc(lists.Deny, holds)
			if got := compiled.Stream(policy.Target{Addr: address(last), Port: 22}).Allow; got != want {
				rt.Fatalf("%v: got %t", address(last), got)
			}
		}
	})
}

func FuzzTranslate(f *testing.F) {
	f.Add("*.a.test", "8.8.8.8/24", "b.a.test", "Bearer ${e2b.secrets.a}")
	f.Add("::1", "::/0", "*.test", "basic  x")
	f.Fuzz(func(t *testing.T, allow, deny, host, value string) {
		rules := map[string][]Rule{host: {{Transform{map[string]string{"A": value}}}}}
		translated, err := Translate(Settings{Lists: Lists{[]string{allow}, []string{deny}, rules}}, policy.Profile{})
		if err == nil {
			_, err = policy.Compile("", translated.Profile, nil)
		} else if fault.Is(err, fault.Invalid) {
			return
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}
