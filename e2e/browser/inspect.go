package browser

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

type screen struct{ width, height int64 }

var (
	desktop = screen{1280, 800}
	phone   = screen{390, 844}
)

const pictureFolder = "PADDOCK_SCREENSHOTS"

const runAxe = `axe.run({resultTypes: ["violations"], preload: false}).then(({violations}) => violations
	.filter(({impact}) => impact === "serious" || impact === "critical")
	.flatMap(({id, nodes}) => nodes.map((node) => id + ": " + node.html + "\n" + node.failureSummary)))`

// Inspect fails the test if axe-core finds a serious violation on the page, or if it is wider than a phone.
// With PADDOCK_SCREENSHOTS set to a folder, it checks the dark theme too, and saves pictures there.
func (tab *Tab) Inspect(name string) {
	tab.t.Helper()
	Eval[bool](tab, tab.axe+";document.fonts.ready.then(() => true)")
	tab.audit(name)
	tab.photograph(name + "-desktop")
	if os.Getenv(pictureFolder) != "" {
		tab.show(desktop, "dark")
		tab.audit(name + ", in the dark")
		tab.photograph(name + "-dark")
	}
	tab.show(phone, "light")
	tab.photograph(name + "-phone")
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

func (tab *Tab) photograph(name string) {
	tab.t.Helper()
	folder := os.Getenv(pictureFolder)
	if folder == "" {
		return
	}
	picture := Run(tab, chromedp.FullScreenshot(100))
	if err := errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o644)); err != nil {
		tab.t.Fatal(err)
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
