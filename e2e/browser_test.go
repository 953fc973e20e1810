package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
	"paddock/fleet/templates/platform"
	"paddock/infra/postgres/pgtest"
	"paddock/vm/vmtest"
)

// newLongLab returns a tenant whose sandboxes' internet is the origins.
func newLongLab(t *testing.T) (*stack.Tenant, *origins.Origins) {
	t.Helper()
	vmtest.OnlyLong(t)
	pgtest.Require(t)
	vmtest.QEMU(t)
	internet := origins.Start(t)
	cluster := stack.NewCluster(t, stack.Options{WorkerArgs: internet.Flags()})
	owner := cluster.Tenant(t)
	rules := wire.EgressRules{Allow: []wire.EgressRule{{Host: "web.origin.test"}, {Host: "paths.origin.test", Paths: []string{"/public/"}}}}
	stack.Must(owner.PutEgressProfile(t.Context(), egressLabProfile.EgressProfile, rules))(t)
	return owner, internet
}

// browsed is what testdata/browser/drive.cjs prints.
type browsed struct {
	Random, Button string
	Pages          []string
	Screenshot     []byte
}

func TestBrowserTemplate(t *testing.T) {
	t.Parallel()
	owner, internet := newLongLab(t)
	modules := stack.Must(filepath.Abs("../.tools/playwright/node_modules"))(t)
	if _, err := os.Stat(modules); err != nil {
		vmtest.Missing(t, "this test needs infra/scripts/playwright.sh to be run")
	}
	drive := func(url string, sites ...string) (seen browsed, err error) {
		ctx, cancel := context.WithTimeout(t.Context(), stack.Patience)
		defer cancel()
		node := exec.CommandContext(ctx, "node", append([]string{"testdata/browser/drive.cjs", url}, sites...)...)
		node.Env = []string{"NODE_PATH=" + modules}
		output, err := node.CombinedOutput()
		if err != nil {
			return seen, fmt.Errorf("%w: %s", err, output)
		}
		return seen, json.Unmarshal(output, &seen)
	}
	link := func(sandbox string) string {
		preview := stack.Must(owner.CreatePreview(t.Context(), sandbox, wire.CreatePreview{Port: platform.BrowserPort}))(t)
		return strings.Replace(preview.URL, stack.SandboxDomain, stack.SandboxDomain+strings.TrimPrefix(owner.URL, "http://127.0.0.1"), 1)
	}

	sandbox := newPlatformSandbox(t, owner, wire.CreateSandbox{Template: platform.Browser, EgressChoice: egressLabProfile})
	url := link(sandbox)
	seen := stack.Must(drive(url, "https://web.origin.test/browsed", "https://paths.origin.test/never", "https://never.origin.test/"))(t)
	if len(seen.Pages) != 3 || seen.Pages[0] != "200 ok" || !strings.HasPrefix(seen.Pages[1], "403 ") || seen.Pages[2] != "net::ERR_NAME_NOT_RESOLVED" {
		t.Errorf("an allowed page, a refused path and a refused host gave %q", seen.Pages)
	}
	if picture, err := png.DecodeConfig(bytes.NewReader(seen.Screenshot)); err != nil || picture.Width != 1280 || seen.Button != "42" {
		t.Errorf("the button says %q, and the screenshot is %+v (%v)", seen.Button, picture, err)
	}
	if strays := internet.Requests(func(r origins.Request) bool { return r.Host != "web.origin.test" }); len(strays) > 0 {
		t.Errorf("these left the sandbox: %+v", strays)
	}
	for _, entry := range stack.All(t, owner.EgressLog(t.Context(), client.EgressFilter{})) {
		if !strings.HasSuffix(entry.Host, origins.Domain) {
			t.Errorf("Chromium tried %s of its own accord", entry.Host)
		}
	}
	bare, _, _ := strings.Cut(url, "?")
	if _, err := drive(bare); err == nil || !strings.Contains(err.Error(), "Unexpected status 40") {
		t.Errorf("with no token: %v", err)
	}

	// A fork copies generators that are in use.
	child := stack.Must(owner.Fork(t.Context(), sandbox, wire.Fork{}))(t).Result.SandboxIDs[0]
	if mine, theirs := stack.Must(drive(url))(t).Random, stack.Must(drive(link(child)))(t).Random; mine == theirs {
		t.Errorf("a sandbox and its fork both drew %s", mine)
	}
}
