package browser

import "github.com/chromedp/chromedp"

// Choose picks a file for the field that a CSS selector finds, which may be hidden.
func (tab *Tab) Choose(selector, file string) {
	tab.t.Helper()
	tab.Do(chromedp.SetUploadFiles(chromedp.CSS(selector), []string{file}))
}
