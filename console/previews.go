package console

import (
	"cmp"
	"strconv"

	"paddock/fleet/previews"
	"paddock/tenants/fault"
	"paddock/tenants/idempotency"
	"paddock/tenants/members"
	"paddock/web"
)

func (s *server) previewRoutes() {
	s.team("GET /sandboxes/{sandbox}/previews", members.Developer, s.listPreviews)
	s.team("POST /sandboxes/{sandbox}/previews", members.Developer, s.sharePort).orShow(s.listPreviews)
	s.team("POST /sandboxes/{sandbox}/previews/{port}/visit", members.Developer, s.visitPort)
	s.team("POST /sandboxes/{sandbox}/previews/{port}/close", members.Developer, s.closePort).orShow(s.listPreviews)
}

func (s *server) listPreviews(v *visit) error { return s.showPreviews(v, "") }

func (s *server) showPreviews(v *visit, link string) error {
	sb, view, err := s.openTab(v, web.TabPreviews)
	if err != nil {
		return err
	}
	page := web.Previews{Off: s.Previews.Domain() == previews.Domain{}, Form: v.formNamed("preview"), Made: link}
	if !page.Off && sb.EndedAt == nil {
		list, err := s.Previews.List(v.ctx, v.caller, sb.ID)
		if err != nil {
			return err
		}
		page.AllOpen = list.Traffic == previews.TrafficPublic
		page.Rows = each(list.Previews, func(p previews.Preview) web.PreviewRow {
			return web.PreviewRow{Port: int(p.Port), Public: p.Public, URL: p.URL, Expires: orNever(p.ExpiresAt)}
		})
	}
	return v.page(web.PreviewsPage(view, page))
}

func (s *server) sharePort(v *visit) error {
	port, portErr := v.number("port")
	lifetime, lifetimeErr := v.span("lifetime")
	if err := cmp.Or(portErr, lifetimeErr); err != nil {
		return err
	}
	spec := previews.Spec{Port: port, Public: v.value("access") == "public", RewriteHost: v.value("host") == "localhost"}
	if lifetime != nil {
		spec.Lifetime = *lifetime
	}
	preview, err := s.Previews.Open(v.ctx, v.caller, v.sandbox(), spec, idempotency.Key{})
	switch {
	case err != nil:
		return err
	case preview.Public:
		return v.done(v.tabPath(web.TabPreviews), "The port is public.")
	}
	return s.showPreviews(v, preview.URL)
}

func (v *visit) port() (int, error) {
	port, err := strconv.ParseUint(v.param("port"), 10, 16)
	if err != nil {
		return 0, fault.Missing("port")
	}
	return int(port), nil
}

// visitPort leads to the port's own origin, with a link of the member's. Nothing that a guest serves is framed or fetched here.
func (s *server) visitPort(v *visit) error {
	port, err := v.port()
	if err != nil {
		return err
	}
	link, err := s.Previews.Link(v.ctx, v.caller, v.sandbox(), port)
	if err != nil {
		return err
	}
	return v.leave(link.URL)
}

func (s *server) closePort(v *visit) error {
	port, err := v.port()
	if err != nil {
		return err
	}
	if err := s.Previews.Close(v.ctx, v.caller, v.sandbox(), port); err != nil {
		return err
	}
	return v.done(v.tabPath(web.TabPreviews), "The port is closed, and its links have ended.")
}
