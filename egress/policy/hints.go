package policy

import (
	"bytes"
	"regexp"
)

// Each of these only explains text that has been refused, so none can change what is accepted.
var (
	markdownFence = regexp.MustCompile("(?m)^(```|~~~)")
	jsonComment   = regexp.MustCompile(`(?m)(^|["\]\[{},])[ \t]*(//|/\*)([ \t]|$)|^[ \t]*(//|/\*)`)
	tabIndent     = regexp.MustCompile(`(?m)^ *\t`)
	unquotedStar  = regexp.MustCompile(`(:[ \t]|-[ \t]|[\[,])[ \t]*\*`)
)

// foreignSyntax names a notation that is neither JSON nor YAML, or returns nil.
// YAML misreads these as keys and values, so its own error would not help.
func foreignSyntax(data []byte) error {
	for _, known := range []struct {
		pattern *regexp.Regexp
		advice  string
	}{
		{markdownFence, "is a Markdown fence: remove the fences, and any text around them"},
		{jsonComment, `has a comment, which JSON does not allow: remove it, or start it with "#", as in YAML`},
	} {
		if at := known.pattern.FindIndex(data); at != nil {
			return invalid("", "line %d %s", 1+bytes.Count(data[:at[0]], []byte("\n")), known.advice)
		}
	}
	return nil
}

// syntaxHint returns the likely fix for text that YAML cannot read, or "".
func syntaxHint(data []byte) string {
	switch {
	case bytes.ContainsRune(data, '\u00a0'):
		return " (it has a no-break space, U+00A0: type a plain one)"
	case unquotedStar.Match(data):
		return ` (in YAML, quote a value that starts with "*")`
	case tabIndent.Match(data) && !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")):
		return " (indent YAML with spaces, not tabs)"
	}
	return ""
}
