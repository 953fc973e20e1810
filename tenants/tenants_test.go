package tenants_test

import (
	"strings"
	"testing"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
)

func TestResolveSubject(t *testing.T) {
	longest := strings.Repeat("x", tenants.MaxSubjectBytes)
	for _, c := range []struct {
		bound, asked, want string
		refusal            fault.Kind
	}{
		{},
		{asked: "ann", want: "ann"},
		{asked: longest, want: longest},
		{bound: "ann", want: "ann"},
		{bound: "ann", asked: "ann", want: "ann"},
		{bound: "ann", asked: "Ann", refusal: fault.Forbidden},
		{asked: longest + "x", refusal: fault.Invalid},
		{asked: "a\x00b", refusal: fault.Invalid},
		{asked: "a\nb", refusal: fault.Invalid},
		{asked: "\xff", refusal: fault.Invalid},
	} {
		got, err := tenants.Caller{Subject: c.bound}.ResolveSubject(c.asked)
		if got != c.want || (err != nil) != (c.refusal != "") || err != nil && !fault.Is(err, c.refusal) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestBadPageRequests(t *testing.T) {
	for _, request := range []tenants.PageRequest{
		{Limit: -1}, {Limit: tenants.MaxPageSize + 1},
		{Cursor: "!"}, {Cursor: "AQ"}, {Cursor: "AgAAAAAAAAAAYQ"}, {Cursor: "Af__________YQ"}, {Cursor: "AQAAAAAAAAAAAA"},
	} {
		if _, err := request.Window(); !fault.Is(err, fault.Invalid) {
			t.Errorf("%+v: %v", request, err)
		}
	}
}

// FuzzCursor checks that a cursor is refused, or else is safe to query with and
// leads to a next cursor that names the same place.
func FuzzCursor(f *testing.F) {
	f.Add("AQAAAAAAAAAAYQ")
	f.Add("AQAGMZ1x2zQAc2IxMjM")
	f.Fuzz(func(t *testing.T, cursor string) {
		window, err := tenants.PageRequest{Cursor: cursor, Limit: 1}.Window()
		if err != nil || cursor == "" {
			return
		}
		if err := tenants.CheckText("id", window.ID, 128); err != nil || window.Time.Year() > 9999 || window.Time.Unix() < 0 {
			t.Fatalf("%q gave %+v, %v", cursor, window, err)
		}
		page := tenants.NewPage(window, []tenants.Window{window, {}}, func(w tenants.Window) (time.Time, string) { return w.Time, w.ID })
		if again, err := (tenants.PageRequest{Cursor: page.Next, Limit: 1}).Window(); err != nil || again != window {
			t.Fatalf("%+v came back as %+v, %v", window, again, err)
		}
	})
}
