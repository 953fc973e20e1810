package web

import (
	"net/url"
	"strings"

	"github.com/a-h/templ"
)

var stateTones = map[string]Tone{
	"running": Good, "succeeded": Good, "allowed": Good, "paid": Good, "ready": Good, "active": Good,
	"creating": Info, "queued": Info, "building": Info, "suspended": Info, "filling": Info, "private": Info,
	"paused": Warning, "reported": Warning, "open": Warning, "public": Warning, "disk low": Warning, "expired": Warning, "no node": Warning,
	"failed": Danger, "denied": Danger, "overdue": Danger, "silent": Danger, "frozen": Danger, "closing": Danger,
	"payment_failed": Danger, "spending_cap": Warning, "credit_spent": Warning,
	"cordoned": Warning, "draining": Info, "lost": Danger, "revoked": Danger,
}

// State is the badge of a state, which has the same colour on every page.
func State(state string) templ.Component { return Badge(stateTones[state], words(state)) }

// words makes a stored code readable.
func words(code string) string { return strings.ReplaceAll(code, "_", " ") }

// query returns a path with pairs of name and value as its query. It leaves out the empty values.
func query(path string, pairs ...string) string {
	if values := fields(pairs...); len(values) > 0 {
		return path + "?" + values.Encode()
	}
	return path
}

func fields(pairs ...string) url.Values {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			values.Set(pairs[i], pairs[i+1])
		}
	}
	return values
}

// Paging is the addresses of one page of a list. First is empty on the first, and Next on the last.
type Paging struct{ Self, First, Next string }

// Gauge is how much of one limit is used. A Limit of zero is none.
type Gauge struct {
	Label       string
	Used, Limit float64
	Text        string
}

// FormName is the field by which a form that shares its page says that it is the one that was sent.
const FormName = "form"

func tabs(current string, pairs ...string) []Link {
	var links []Link
	for i := 0; i < len(pairs); i += 2 {
		links = append(links, Link{Label: pairs[i], Href: pairs[i+1], Current: pairs[i] == current})
	}
	return links
}
