package dockerfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

const (
	maxWordBytes = 128 << 10 // with the values of its variables
	maxEnvBytes  = 128 << 10
	maxVariables = 1024
	// Each ${name//a/b} may multiply a word's size by itself. This bounds the product.
	maxReplacedBytes = 16 << 20

	// defaultPath is what $PATH means in an image that sets none.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

var replacesAll = regexp.MustCompile(`\$\{(?:[\pL\pN_]*|.)//`)

// scope gives the lexer variables until a budget of bytes is spent.
type scope struct {
	env    []string
	budget int
}

func (s *scope) Keys() []string { return nil }

func (s *scope) Get(name string) (string, bool) {
	value, ok := lookup(s.env, name)
	if !ok && name == "PATH" {
		value, ok = defaultPath, true
	}
	if s.budget -= len(value); s.budget < 0 {
		return "", ok
	}
	return value, ok
}

func (f *File) expand(word string, env []string) (string, error) {
	return expandWith(shell.NewLex(f.escape), word, env)
}

func expandWith(lex *shell.Lex, word string, env []string) (result string, err error) {
	replacements := len(replacesAll.FindAllStringIndex(word, -1))
	limit := min(maxWordBytes, int(math.Pow(maxReplacedBytes, 1/float64(replacements+1))))
	s := &scope{env, limit - len(word)}
	if s.budget >= 0 {
		result, _, err = lex.ProcessWord(word, s)
	}
	if s.budget < 0 || len(result) > maxWordBytes {
		return "", fmt.Errorf("%.40q is longer than %d bytes with its variables", word, limit)
	}
	return result, err
}

// declare carries out an ARG. A given value wins over the default, and that over
// the value from before FROM.
func (f *File) declare(node *parser.Node, declared *[]string, visible func() []string) (err error) {
	for _, word := range words(node) {
		name, fallback, hasFallback := strings.Cut(word, "=")
		value, ok := f.args[name]
		switch {
		case ok:
		case hasFallback:
			if value, err = f.expand(fallback, visible()); err != nil {
				return err
			}
		default:
			if value, ok = lookup(f.globals, name); !ok {
				continue
			}
		}
		if *declared, err = set(*declared, name, value); err != nil {
			return err
		}
	}
	return nil
}

func indexOf(env []string, name string) int {
	return slices.IndexFunc(env, func(pair string) bool {
		return len(pair) > len(name) && pair[len(name)] == '=' && pair[:len(name)] == name
	})
}

func lookup(env []string, name string) (string, bool) {
	if i := indexOf(env, name); i >= 0 {
		return env[i][len(name)+1:], true
	}
	return "", false
}

// set returns a copy of env that has the variable.
func set(env []string, name, value string) ([]string, error) {
	if name == "" || strings.Contains(name, "=") {
		return nil, errors.New("a variable needs a name, with no = in it")
	}
	env = slices.Clone(env)
	if i := indexOf(env, name); i >= 0 {
		env[i] = name + "=" + value
	} else {
		env = append(env, name+"="+value)
	}
	size := 0
	for _, pair := range env {
		size += len(pair)
	}
	if size > maxEnvBytes || len(env) > maxVariables {
		return nil, fmt.Errorf("there may be at most %d variables, of %d KiB in all", maxVariables, maxEnvBytes>>10)
	}
	return env, nil
}
