package deploy

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"paddock/e2e/stack"
)

// The image is not built, since that takes an engine and a registry. TestInstallations runs its `make install`.
func TestDockerfileFitsTheCheckout(t *testing.T) {
	text := read(t, repo(t, "Dockerfile"))
	for _, step := range stack.Must(parser.Parse(strings.NewReader(text)))(t).AST.Children {
		if !strings.EqualFold(step.Value, "copy") || len(step.Flags) > 0 {
			continue
		}
		for source := step.Next; source.Next != nil; source = source.Next {
			stack.Must(os.Stat(repo(t, source.Value)))(t)
		}
	}
	version := regexp.MustCompile(`(?m)^go (\S+)`).FindStringSubmatch(read(t, repo(t, "go.mod")))[1]
	if !strings.Contains(text, "FROM golang:"+version+"-") {
		t.Errorf("the image is not built with Go %s, as go.mod asks", version)
	}
}
