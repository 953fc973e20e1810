package dockerfile

import (
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// ReadsContext reports whether any instruction may need the context.
func (f *File) ReadsContext() bool {
	return slices.ContainsFunc(f.body, func(node *parser.Node) bool { return keyword(node) == "COPY" || keyword(node) == "ADD" })
}

// Decode returns a Dockerfile, in any encoding that Parse reads, as UTF-8.
func Decode(text []byte) (string, error) {
	decoded, err := decodeText(text)
	return string(decoded), err
}
