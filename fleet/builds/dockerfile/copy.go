package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// maxCopyBytes bounds one COPY's sources and heredocs, once expanded.
const maxCopyBytes = 256 << 10

// Copy is what a COPY, or an ADD of plain files, asks for.
type Copy struct {
	Sources []string // paths or patterns in the context
	Inline  []Inline
	Dest    string  // absolute; it ends in a slash if it must be a folder
	Chown   string  // user[:group], to look up in the guest; empty for root
	Mode    *uint32 // of every file and folder, if set
	Add     bool
	// KeepLinks copies a source that is a symlink as one, wherever it leads. Docker follows it.
	KeepLinks bool
}

// Inline is a heredoc that COPY writes as a file.
type Inline struct{ Name, Content string }

func checkCopy(name string, parts []string) error {
	if len(parts) < 2 {
		return fmt.Errorf("%s needs a source and a destination", name)
	}
	for _, source := range parts[:len(parts)-1] {
		if strings.Contains(source, "://") || name == "ADD" && strings.HasPrefix(source, "git@") {
			return fmt.Errorf("%s of a URL is not supported: fetch it in a RUN", name)
		}
	}
	if parser.MustParseHeredoc(parts[len(parts)-1]) != nil {
		return fmt.Errorf("the destination of %s cannot be a heredoc", name)
	}
	return nil
}

func (p *planner) copy(node *parser.Node) (*Copy, error) {
	env, parts := p.env(), words(node)
	var failure error
	size := 0
	expand := func(lex *shell.Lex, word string) (result string) {
		if failure == nil {
			result, failure = expandWith(lex, word, env)
		}
		if size += len(result); size > maxCopyBytes {
			failure = fmt.Errorf("its sources and heredocs are longer than %d KiB", maxCopyBytes>>10)
		}
		return result
	}
	plain, text := shell.NewLex(p.escape), shell.NewLex('\\')
	text.SkipProcessQuotes = true

	c := &Copy{Chown: expand(plain, flags(node)["chown"]), Add: keyword(node) == "ADD"}
	for _, source := range parts[:len(parts)-1] {
		if isJSON(node) || parser.MustParseHeredoc(source) == nil {
			c.Sources = append(c.Sources, expand(plain, source))
		}
	}
	for _, doc := range node.Heredocs {
		file := Inline{doc.Name, content(doc)}
		if doc.Expand {
			file.Content = expand(text, file.Content)
		}
		c.Inline = append(c.Inline, file)
	}
	dest, chmod := expand(plain, parts[len(parts)-1]), expand(plain, flags(node)["chmod"])
	if err := cmp.Or(failure, checkCopy(keyword(node), append(c.Sources[:len(c.Sources):len(c.Sources)], "", ""))); err != nil {
		return nil, err
	}
	if dest == "" {
		return nil, errors.New("the destination is empty once its variables are expanded")
	}
	if chmod != "" {
		mode, err := strconv.ParseUint(chmod, 8, 12)
		if err != nil {
			return nil, fmt.Errorf("--chmod takes an octal mode such as 755, not %q", chmod)
		}
		c.Mode = new(uint32(mode))
	}
	var err error
	if c.Dest, err = p.absolute(dest); err != nil {
		return nil, err
	}
	if _, last := path.Split(dest); c.Dest != "/" && (last == "" || last == "." || last == "..") {
		c.Dest += "/"
	}
	return c, nil
}
