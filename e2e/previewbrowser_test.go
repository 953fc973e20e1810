package e2e

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"paddock/api/wire"
	"paddock/e2e/browser"
	"paddock/e2e/stack"
	"paddock/infra/roles"
	"paddock/vm/vmtest"
)

// previewTab is a tab of a Chromium for which the names under one domain are a server, and no other name exists.
type previewTab struct {
	t   *testing.T
	ctx context.Context
}

func newPreviewTab(t *testing.T, domain, serverURL string, options ...chromedp.ExecAllocatorOption) previewTab {
	rules := fmt.Sprintf("MAP *.%s %s, MAP * ~NOTFOUND", domain, strings.TrimPrefix(serverURL, "http://"))
	ctx, cancel := context.WithTimeout(context.Background(), 2*stack.Patience)
	t.Cleanup(cancel)
	return previewTab{t, browser.NewContext(ctx, t, rules, append(options, chromedp.WSURLReadTimeout(stack.Patience))...)}
}

func (b previewTab) visit(address string) {
	b.t.Helper()
	expectNoError(b.t, chromedp.Do(b.ctx, chromedp.Navigate(address)))
}

// await evaluates an expression, which may be a promise, until it gives a text.
func (b previewTab) await(expression, want string) {
	b.t.Helper()
	stack.Eventually(b.t, expression+" is "+want, func() error {
		got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](expression, chromedp.EvalAwaitPromise))
		if err == nil && got != want {
			err = fmt.Errorf("it is %q", got)
		}
		return err
	})
}

func (l *siteLab) testBrowser(t *testing.T) {
	tab := newPreviewTab(t, stack.SandboxDomain, l.URL)
	tab.visit(linkTo(l.link(t, wire.CreatePreview{Port: sitePort}), "/page"))
	tab.await("document.title", "echoed")
	tab.await("location.href + document.cookie", l.address(sitePort, "/page"))

	// Any page under the domain is the same site, so the browser would send it the cookie.
	tab.visit("http://80-neighbour." + stack.SandboxDomain + "/")
	tab.await(fmt.Sprintf(`(async () => {
		const address = %q, socket = new WebSocket(address.replace("http", "ws") + "/socket");
		const outcome = await new Promise((done) => { socket.onopen = () => done("opened"); socket.onerror = () => done("refused") });
		await fetch(address + "/forged", {method: "POST", mode: "no-cors", credentials: "include"});
		await fetch(address + "/forged", {mode: "no-cors", credentials: "include"});
		return outcome;
	})()`, l.address(sitePort, "")), "refused")
	tab.visit(l.address(sitePort, "/seen"))
	tab.await(`["GET /page", "POST /forged", "GET /forged"].filter((line) => document.body.innerText.includes(line)).join()`, "GET /page")
}

const viteVersion = "8.4.6"

func TestViteReloadsThroughAPreview(t *testing.T) {
	vmtest.OnlyLong(t)
	vmtest.Need(t, "npm", "chromium", "curl")
	app := t.TempDir()
	const module = "document.title = %q; import.meta.hot.accept();"
	for name, text := range map[string]string{
		"package.json": `{"private": true, "type": "module"}`, "main.js": fmt.Sprintf(module, "first"),
		"index.html": `<!doctype html><script type="module" src="/main.js"></script>`,
	} {
		expectNoError(t, os.WriteFile(filepath.Join(app, name), []byte(text), 0o644))
	}
	wantCommand(t, exec.Command("npm", "install", "--prefix", app, "--ignore-scripts", "--no-audit", "--no-fund", "vite@"+viteVersion), 0, "")

	dev := stack.NewDev(t, "", "--pool", "0")
	dev.Start(t)
	owner := dev.Tenant(t)
	sandbox := owner.NewSandbox(t, wire.CreateSandbox{})
	defer func() { stack.Must(owner.Delete(t.Context(), sandbox))(t) }()
	wantCommand(t, owner.CLI(t, "sandbox", "cp", app, sandbox+":app"), 0, "")
	vite := stack.Must(owner.Start(t.Context(), sandbox, wire.StartProcess{Command: "node_modules/.bin/vite", Cwd: "/home/user/app"}))(t)
	openEventFeed(t, owner.Client, sandbox, vite.ID).until("5173")

	link := wantCommand(t, owner.CLI(t, "sandbox", "preview", sandbox, "5173"), 0, "")
	secure, root := strings.Replace(link, "http", "https", 1), filepath.Join(dev.Data, roles.PreviewCAFile)
	wantCommand(t, exec.Command("curl", "-sS", "--noproxy", "*", link), 0, "/@vite/client")
	wantCommand(t, exec.Command("curl", "-sS", "--noproxy", "*", "--cacert", root, secure), 0, "/@vite/client")
	tab := newPreviewTab(t, "localhost", dev.URL, chromedp.Flag("ignore-certificate-errors-spki-list", verifiedKey(t, dev, secure, root)))
	title := "first"
	for _, round := range []struct {
		name, link string
		rewrite    bool
	}{{"plain", link, false}, {"tls", secure, false}, {"rewritten", secure, true}} {
		stack.Must(owner.CreatePreview(t.Context(), sandbox, wire.CreatePreview{Port: 5173, RewriteHost: round.rewrite}))(t)
		tab.visit(round.link)
		tab.await("document.title", title)
		tab.await(`window.mark = "not reloaded"`, "not reloaded")
		stack.Eventually(t, "the edit is shown", func() error { // one that comes before Vite's socket is open is missed
			stack.Must(owner.Files(sandbox, "").Write(t.Context(), "app/main.js", strings.NewReader(fmt.Sprintf(module, round.name)), 0))(t)
			_, err := chromedp.Run(tab.ctx, chromedp.Poll[bool](fmt.Sprintf("document.title == %q", round.name), chromedp.WithPollingMutation()))
			return err
		})
		tab.await("window.mark", "not reloaded")
		title = round.name
	}
}

// verifiedKey returns the hash by which Chromium can be told to trust a preview's certificate, having checked that against a root.
func verifiedKey(t *testing.T, dev *stack.Dev, address, rootFile string) string {
	config := &tls.Config{ServerName: stack.Must(url.Parse(address))(t).Hostname(), RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(stack.Must(os.ReadFile(rootFile))(t))
	conn := stack.Must(tls.Dial("tcp", strings.TrimPrefix(dev.URL, "http://"), config))(t)
	defer conn.Close()
	sum := sha256.Sum256(conn.ConnectionState().PeerCertificates[0].RawSubjectPublicKeyInfo)
	return base64.StdEncoding.EncodeToString(sum[:])
}
