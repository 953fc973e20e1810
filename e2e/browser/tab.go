package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const (
	patience   = 90 * time.Second // for one step, on a busy machine
	pollPeriod = 25 * time.Millisecond
)

// inView defines, for a script, a function that finds what a person could reach: only the open dialog, if there is one.
const inView = `const inView = (selector) => [...(document.querySelector("dialog[open]") ?? document).querySelectorAll(selector)]
	.filter((element) => element.checkVisibility());`

// Tab is one page. A step that cannot be done ends the test, with what the page says.
type Tab struct {
	t   testing.TB
	ctx context.Context
	axe string
}

// Do runs chromedp's own actions.
func (tab *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	Run(tab, chromedp.Steps(steps...))
}

// Run is Do for an action with a result.
func Run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		tab.fail(err.Error())
	}
	return result
}

// Eval returns the value of a script, or of the promise that it gives.
func Eval[T any](tab *Tab, script string) T {
	tab.t.Helper()
	return Run(tab, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

func (tab *Tab) fail(why string) {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, 5*time.Second)
	defer cancel()
	page, _ := chromedp.Run(ctx, chromedp.Evaluate[string](`location.href + "\n" + document.body.innerText`))
	tab.t.Fatalf("%s; the page is %.3000s", why, page)
}

// Wait waits, across changes of page, until a script's value is truthy.
func (tab *Tab) Wait(what, script string) {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, patience)
	defer cancel()
	for {
		met, err := chromedp.Run(ctx, chromedp.Evaluate[bool](fmt.Sprintf(`{%s document.readyState === "complete" && !!(%s)}`, inView, script)))
		if met {
			return
		}
		select {
		case <-ctx.Done():
			tab.fail(fmt.Sprintf("waited in vain for %s (%v)", what, err))
		case <-time.After(pollPeriod):
		}
	}
}

// Open goes to an address.
func (tab *Tab) Open(url string) {
	tab.t.Helper()
	tab.Do(chromedp.Navigate(url))
}

// URL returns the page's address.
func (tab *Tab) URL() string { return Eval[string](tab, "location.href") }

// See waits until the page shows a text.
func (tab *Tab) See(text string) {
	tab.t.Helper()
	tab.Wait("the text "+quote(text), "document.body.innerText.includes("+quote(text)+")")
}

// Text returns the text of the first element that a CSS selector finds.
func (tab *Tab) Text(selector string) string {
	tab.t.Helper()
	return Eval[string](tab, tab.find(selector, "true")+".innerText.trim()")
}

// find waits for an element, and returns the script that gives it.
func (tab *Tab) find(selector, test string) string {
	tab.t.Helper()
	element := fmt.Sprintf("inView(%s).find((element) => %s)", quote(selector), test)
	tab.Wait(element, element)
	return fmt.Sprintf("(() => {%s return %s})()", inView, element)
}

// Click clicks the first button, link or choice whose first line, or label, is a text.
func (tab *Tab) Click(text string) {
	tab.t.Helper()
	element := tab.find("button, a, summary, label", `(element.ariaLabel ?? element.innerText.trim().split("\n")[0]) === `+quote(text))
	point := Eval[[2]float64](tab, `document.fonts.ready.then(() => {
		const element = `+element+`;
		element.scrollIntoView({block: "center", inline: "center"});
		const box = element.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})`)
	tab.Do(chromedp.MouseClickXY(point[0], point[1]))
}

// Follow clicks, and waits for the page that comes of it.
func (tab *Tab) Follow(text string) {
	tab.t.Helper()
	Eval[bool](tab, "window.leftBehind = true")
	tab.Click(text)
	tab.Wait("a new page after "+quote(text), "!window.leftBehind")
}

// Fill types into fields, given as pairs of a name and a text, in place of what they hold. In a list it chooses that value.
func (tab *Tab) Fill(pairs ...string) {
	tab.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		Eval[bool](tab, fmt.Sprintf(`((field, text) => {
			field.focus();
			if (field instanceof HTMLSelectElement) {
				field.value = text;
				return field.dispatchEvent(new Event("change", {bubbles: true}));
			}
			field.select();
			return document.execCommand("insertText", false, text);
		})(%s, %s)`, tab.find("input, textarea, select", "element.name === "+quote(pairs[i])), quote(pairs[i+1])))
	}
}

// Type presses keys in whatever has the focus. "\r" is Enter.
func (tab *Tab) Type(keys string) {
	tab.t.Helper()
	tab.Do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		for _, letter := range keys {
			// The text goes with the press, as from a keyboard. As an event of its own, it would come even after preventDefault.
			events := kb.Encode(letter)
			press, release := *events[0], *events[len(events)-1]
			press.Text = string(letter)
			for _, event := range []input.DispatchKeyEventParams{press, release} {
				if _, err := cdp.Call(ctx, target, input.DispatchKeyEvent, event); err != nil {
					return err
				}
			}
		}
		return nil
	}))
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}
