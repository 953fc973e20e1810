package browser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

type screen struct {
	name          string
	width, height int64
}

var (
	desktop = screen{"desktop", 1280, 800}
	phone   = screen{"phone", 390, 844}
)

const runAxe = `axe.run({resultTypes: ["violations"], preload: false}).then(({violations}) => violations
	.filter(({impact}) => impact === "serious" || impact === "critical")
	.flatMap(({id, nodes}) => nodes.map((node) => id + ": " + node.html + "\n" + node.failureSummary)))`

// Inspect fails the test if axe-core finds a serious violation on the page, or if it is wider than a phone.
// With PADDOCK_SCREENSHOTS set to a folder, it checks both widths in light and dark, and saves a picture of each there.
func (tab *Tab) Inspect(name string) {
	tab.t.Helper()
	Eval[bool](tab, tab.axe+";document.fonts.ready.then(() => true)")
	if folder := os.Getenv("PADDOCK_SCREENSHOTS"); folder == "" {
		tab.audit(name)
	} else {
		tab.photograph(folder, name)
	}
	tab.show(phone, "light")
	if width := Eval[int64](tab, "document.documentElement.scrollWidth"); width > phone.width {
		tab.t.Errorf("%s is %d pixels wide on a phone of %d", name, width, phone.width)
	}
	tab.show(desktop, "light")
}

func (tab *Tab) audit(name string) {
	tab.t.Helper()
	for _, violation := range Eval[[]string](tab, runAxe) {
		tab.t.Errorf("axe-core, on %s: %s", name, violation)
	}
}

func (tab *Tab) photograph(folder, name string) {
	tab.t.Helper()
	for _, on := range []screen{desktop, phone} {
		for _, scheme := range []string{"light", "dark"} {
			tab.show(on, scheme)
			view := fmt.Sprintf("%s-%s-%s", name, on.name, scheme)
			tab.audit(view)
			picture := Run(tab, chromedp.FullScreenshot(100))
			if err := errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(filepath.Join(folder, view+".png"), picture, 0o644)); err != nil {
				tab.t.Fatal(err)
			}
		}
	}
}

func (tab *Tab) show(on screen, scheme string) {
	tab.t.Helper()
	tab.Do(chromedp.EmulateViewport(on.width, on.height), chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		_, err := cdp.Call(ctx, target, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		return err
	}))
}
