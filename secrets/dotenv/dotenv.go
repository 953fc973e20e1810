// Package dotenv reads .env files. It expands no variable and runs no command:
// "$HOME" is those five characters. An error gives the line's number and none of
// its text, since any of that may be a secret.
package dotenv

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxFileBytes is the largest file that Parse reads.
const MaxFileBytes = 1 << 20

// Entry is one assignment. Its value may be empty.
type Entry struct {
	Name  string
	Value string
	Line  int
}

// Format implements fmt.Formatter, and leaves the value out.
func (e Entry) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "%s (line %d)", e.Name, e.Line) }

// Error is a line that cannot be read.
type Error struct {
	Line   int
	Reason string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Reason) }

var namePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)

// Parse returns a file's assignments in order. Of two with one name, the later
// takes the earlier's place.
func Parse(r io.Reader) ([]Entry, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("a .env file is at most %d bytes", MaxFileBytes)
	}
	p := parser{rest: decode(data), line: 1}
	var entries []Entry
	places := map[string]int{}
	for p.skipToEntry() {
		entry, err := p.entry()
		if err != nil {
			return nil, err
		}
		if place, ok := places[entry.Name]; ok {
			entries[place] = entry
			continue
		}
		places[entry.Name] = len(entries)
		entries = append(entries, entry)
	}
	return entries, nil
}

type parser struct {
	rest string
	line int
}

// blank includes what copying from a web page, or joining two files, leaves behind.
func blank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

func (p *parser) peekLine() string {
	line, _, _ := strings.Cut(p.rest, "\n")
	return line
}

func (p *parser) take(bytes int) string {
	taken := p.rest[:bytes]
	p.rest, p.line = p.rest[bytes:], p.line+strings.Count(taken, "\n")
	return taken
}

func (p *parser) takeLine() string { return p.take(len(p.peekLine())) }

// skipToEntry passes blank lines and comments, and reports whether anything is left.
func (p *parser) skipToEntry() bool {
	for {
		p.take(len(p.rest) - len(strings.TrimLeftFunc(p.rest, blank)))
		if !strings.HasPrefix(p.rest, "#") {
			return p.rest != ""
		}
		p.takeLine()
	}
}

func (p *parser) entry() (Entry, error) {
	entry := Entry{Line: p.line}
	before, _, ok := strings.Cut(p.peekLine(), "=")
	if !ok {
		return Entry{}, &Error{p.line, "expected NAME=value; a comment starts with #, and a value of several lines needs quotes"}
	}
	words := strings.FieldsFunc(before, blank)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if len(words) != 1 || !namePattern.MatchString(words[0]) {
		return Entry{}, &Error{p.line, "a name starts with a letter or _, and holds only letters, digits, _, . and -"}
	}
	entry.Name = words[0]
	p.take(len(before) + len("="))
	var err error
	if entry.Value, err = p.value(); err != nil {
		return Entry{}, err
	}
	if !utf8.ValidString(entry.Value) || strings.ContainsAny(entry.Value, "\x00\ufffd") {
		return Entry{}, &Error{entry.Line, "the value is not text in UTF-8 or UTF-16: save the file as UTF-8"}
	}
	return entry, nil
}

func (p *parser) value() (string, error) {
	line := p.peekLine()
	text := strings.TrimLeftFunc(line, blank)
	switch first, _ := utf8.DecodeRuneInString(text); first {
	case '"', '\'', '`':
		p.take(len(line) - len(text) + 1)
		return p.quoted(byte(first))
	case '“', '”', '„', '‘', '’':
		return "", &Error{p.line, `the value starts with a curly quote: use " or '`}
	}
	return strings.TrimFunc(withoutComment(p.takeLine()), blank), nil
}

// withoutComment cuts at a # that follows a space. Any other belongs to the value.
func withoutComment(text string) string {
	afterBlank := false
	for i, r := range text {
		if r == '#' && afterBlank {
			return text[:i]
		}
		afterBlank = blank(r)
	}
	return text
}

// escapes holds what a backslash means between double quotes. Before any other
// character it is itself.
var escapes = map[byte]string{'n': "\n", 'r': "\r", 't': "\t", '"': `"`, '\\': `\`, '$': "$", '`': "`", '\n': ""}

// quoted reads from after an opening quote to the end of the line that closes it.
func (p *parser) quoted(quote byte) (string, error) {
	opened := p.line
	var value strings.Builder
	for i := 0; i < len(p.rest); i++ {
		c := p.rest[i]
		if c == quote {
			p.take(i + 1)
			if after := strings.TrimLeftFunc(p.takeLine(), blank); after != "" && after[0] != '#' {
				return "", &Error{opened, fmt.Sprintf("text follows the closing quote on line %d: a quote is missing, or one in the value needs other quotes round it", p.line)}
			}
			return value.String(), nil
		}
		if c == '\\' && quote == '"' && i+1 < len(p.rest) {
			if meaning, ok := escapes[p.rest[i+1]]; ok {
				value.WriteString(meaning)
				i++
				continue
			}
		}
		value.WriteByte(c)
	}
	return "", &Error{opened, "the quote is never closed"}
}
