package policy

import (
	"errors"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxEncodings is how many layers of percent-encoding a path may have.
const maxEncodings = 3

// A path has two readings, since origins differ in how they read one. An allow
// rule must match the narrowest, and a deny rule need only match the widest.
// Neither ends in a slash, so the root is "".
type path struct {
	// exact is decoded once, except that "/" and "%" within a segment stay encoded.
	exact string
	// loose is decoded fully and in lower case, and its segments have lost their
	// ";parameters" and their final dots and spaces.
	loose string
}

var (
	errDotSegment   = errors.New(`it has a "." or ".." segment`)
	errEmptySegment = errors.New(`it has an empty segment ("//")`)
	errEncoding     = errors.New("its percent-encoding is malformed or nested too deeply")
	errCharacter    = errors.New("it holds a backslash, a control character or invalid UTF-8")
	errRelative     = errors.New(`it does not start with "/"`)

	keepEncoded = strings.NewReplacer("%", "%25", "/", "%2F")
)

// parsePath reads a percent-encoded path. It refuses one that an origin might
// resolve to a place outside its own prefixes.
func parsePath(raw string) (path, error) {
	if !strings.HasPrefix(raw, "/") {
		return path{}, errRelative
	}
	if isPlainPath(raw) {
		raw = strings.TrimSuffix(raw, "/")
		return path{exact: raw, loose: strings.ToLower(raw)}, nil
	}
	var exact strings.Builder
	for segment := range strings.SplitSeq(raw[1:], "/") {
		decoded, err := url.PathUnescape(segment)
		if err != nil {
			return path{}, errEncoding
		}
		exact.WriteString("/" + keepEncoded.Replace(decoded))
	}
	loose, err := readLoosely(raw)
	if err != nil {
		return path{}, err
	}
	return path{exact: strings.TrimSuffix(exact.String(), "/"), loose: loose}, nil
}

// isPlainPath reports whether raw needs no decoding and has no doubtful segment.
func isPlainPath(raw string) bool {
	for i := 1; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '/' && (raw[i-1] == '/' || raw[i-1] == '.'):
			return false
		case !isAlphanumeric(c) && strings.IndexByte("/.-_~@+:,=", c) < 0:
			return false
		}
	}
	return raw[len(raw)-1] != '.'
}

func readLoosely(text string) (string, error) {
	for layers := 0; ; layers++ {
		decoded := norm.NFKC.String(decodeEscapes(text))
		if decoded == text {
			break
		}
		if layers == maxEncodings {
			return "", errEncoding
		}
		text = decoded
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) ||
		strings.Contains(text, `\`) || strings.Contains(strings.ToLower(text), "%u00") {
		return "", errCharacter
	}
	var loose strings.Builder
	segments := strings.Split(text[1:], "/")
	for i, segment := range segments {
		if end := strings.IndexAny(segment, ";?#"); end >= 0 {
			segment = segment[:end]
		}
		switch trimmed := strings.TrimRight(segment, ". "); {
		case trimmed != "":
			loose.WriteString("/" + strings.ToLower(trimmed))
		case segment != "":
			return "", errDotSegment
		case i < len(segments)-1:
			return "", errEmptySegment
		}
	}
	return loose.String(), nil
}

// decodeEscapes decodes each well-formed escape, and leaves any other "%" alone.
func decodeEscapes(text string) string {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '%' && i+2 < len(text) {
			if decoded, err := url.PathUnescape(text[i : i+3]); err == nil {
				out.WriteString(decoded)
				i += 2
				continue
			}
		}
		out.WriteByte(text[i])
	}
	return out.String()
}

// under reports whether one reading of a path is at or below another.
func under(reading, prefix string) bool {
	rest, ok := strings.CutPrefix(reading, prefix)
	return ok && (rest == "" || rest[0] == '/')
}
