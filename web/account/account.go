// Package account is the console's pages about people: signing in, accounts, and a team's members, keys and settings.
package account

import (
	"fmt"
	"net/url"
	"time"

	"github.com/a-h/templ"

	"paddock/web"
)

var emailField = web.Field{Name: "email", Label: "Email", Type: "email", Autocomplete: "username", Required: true, Autofocus: true}

func newPasswordField(label string, chars int) web.Field {
	return web.Field{
		Name: "password", Label: label, Type: "password", Autocomplete: "new-password", Required: true,
		Hint: fmt.Sprintf("At least %d characters.", chars), Attrs: templ.Attributes{"minlength": fmt.Sprint(chars)},
	}
}

// knownEmailField tells a password manager whose password follows.
func knownEmailField(email string) web.Field {
	return web.Field{Name: "account", Label: "Email", Type: "email", Autocomplete: "username", ReadOnly: true, Default: email}
}

// carry returns one of a form's values, to send along again.
func carry(form web.Form, name string) url.Values {
	if form.Values.Get(name) == "" {
		return nil
	}
	return url.Values{name: {form.Values.Get(name)}}
}

// withNext returns the address of a page of signing in that leads to the same place as this form.
func withNext(path string, form web.Form) string {
	return (&url.URL{Path: web.Root + path, RawQuery: carry(form, "next").Encode()}).String()
}

func orNever(at *time.Time) time.Time {
	if at == nil {
		return time.Time{}
	}
	return *at
}
