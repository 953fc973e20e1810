package stripetest

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/stripe/stripe-go/v76/webhook"
)

// finaliseAfter is how long an invoice stays a draft, and takes late usage.
const finaliseAfter = time.Hour

type session struct {
	customer string
	prices   []object
	coupon   object
	anchor   time.Time
}

type subscription struct {
	session
	id                     string
	started, from, to      time.Time
	ended, ending, failing bool
}

type invoice struct {
	*subscription
	id       string
	from, to time.Time
	status   string
	usage    map[string]int64
}

func (s *Server) subscriptionRoutes() {
	s.route("POST /v1/checkout/sessions", func(r *http.Request) reply {
		made := session{customer: r.Form.Get("customer"), anchor: time.Unix(number(r, "subscription_data[billing_cycle_anchor]"), 0).UTC()}
		for i := 0; r.Form.Has(fmt.Sprintf("line_items[%d][price]", i)); i++ {
			made.prices = append(made.prices, s.find("prices", "id", r.Form.Get(fmt.Sprintf("line_items[%d][price]", i))))
		}
		coupon := r.Form.Get("discounts[0][coupon]")
		made.coupon = s.find("coupons", "id", coupon)
		if s.find("customers", "id", made.customer) == nil || !made.anchor.After(s.now()) || (coupon != "" && made.coupon == nil) {
			return refuse(http.StatusBadRequest, "No such customer or coupon, or the anchor has passed")
		}
		id := s.newID("cs")
		s.sessions[id] = made
		return ok(object{"id": id, "url": s.URL + "/checkout/" + id})
	})
	s.route("GET /v1/checkout/sessions", func(r *http.Request) reply {
		var found []object
		for id, open := range s.sessions {
			if open.customer == r.Form.Get("customer") {
				found = append(found, object{"id": id, "status": "open"})
			}
		}
		return ok(page(found))
	})
	s.route("POST /v1/checkout/sessions/{id}/expire", func(r *http.Request) reply {
		if _, open := s.sessions[r.PathValue("id")]; !open {
			return refuse(http.StatusBadRequest, "Only an open Checkout can expire")
		}
		delete(s.sessions, r.PathValue("id"))
		return ok(object{"id": r.PathValue("id"), "status": "expired"})
	})
	s.route("POST /v1/billing_portal/sessions", func(r *http.Request) reply {
		return ok(object{"id": s.newID("bps"), "url": s.URL + "/portal/" + r.Form.Get("customer")})
	})
	for _, name := range []string{"checkout", "portal"} {
		s.mux.HandleFunc("GET /"+name+"/{id}", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "<!doctype html><title>Stand-in %s</title><h1>Stand-in %[1]s</h1>", name)
		})
	}
	s.route("GET /v1/subscriptions", func(r *http.Request) reply {
		var found []object
		for _, sub := range slices.Backward(s.subscriptions) {
			if sub.customer == r.Form.Get("customer") && !sub.ended {
				found = append(found, s.showSubscription(sub))
			}
		}
		return ok(page(found))
	})
	s.route("DELETE /v1/subscriptions/{id}", func(r *http.Request) reply {
		for _, sub := range s.subscriptions {
			if sub.id == r.PathValue("id") && !sub.ended {
				if sub.ended = true; r.Form.Get("invoice_now") == "true" {
					s.finalise(s.draft(sub, s.now()), s.now())
				}
				return ok(object{"id": sub.id, "status": "canceled"})
			}
		}
		return refuse(http.StatusNotFound, "No such subscription")
	})
	s.route("GET /v1/invoices", func(r *http.Request) reply {
		var found []object
		for _, inv := range slices.Backward(s.invoices) {
			if inv.customer == r.Form.Get("customer") {
				found = append(found, inv.show())
			}
		}
		return ok(page(found))
	})
}

// advance ends the periods and finalises the invoices whose time has come.
func (s *Server) advance() {
	for _, sub := range s.subscriptions {
		for !sub.ended && !sub.to.After(s.now()) {
			s.draft(sub, sub.to)
			sub.from, sub.to, sub.ended = sub.to, sub.to.AddDate(0, 1, 0), sub.ending
		}
	}
	for _, inv := range s.invoices {
		if final := inv.to.Add(finaliseAfter); inv.status == "draft" && !final.After(s.now()) {
			s.finalise(inv, final)
		}
	}
}

func (s *Server) draft(sub *subscription, to time.Time) *invoice {
	inv := &invoice{subscription: sub, id: s.newID("in"), from: sub.from, to: to, status: "draft", usage: map[string]int64{}}
	s.invoices = append(s.invoices, inv)
	return inv
}

func (s *Server) finalise(inv *invoice, at time.Time) {
	if inv.status = "paid"; inv.failing {
		inv.status = "open"
	}
	for _, meter := range s.catalog["billing/meters"] {
		name := meter["event_name"].(string)
		inv.usage[name] = s.sum(inv.customer, name, inv.from, inv.to, at)
	}
}

func (s *Server) showSubscription(sub *subscription) object {
	var items []object
	for _, price := range sub.prices {
		items = append(items, object{"price": price, "quantity": 1})
	}
	status := "active"
	if slices.ContainsFunc(s.invoices, func(inv *invoice) bool { return inv.subscription == sub && inv.status == "open" }) {
		status = "past_due"
	}
	return object{
		"id": sub.id, "status": status, "items": page(items), "cancel_at_period_end": sub.ending, "discount": object{"coupon": sub.coupon},
		"start_date": sub.started.Unix(), "current_period_start": sub.from.Unix(), "current_period_end": sub.to.Unix(),
	}
}

func (inv *invoice) show() object {
	var lines []object
	for _, price := range inv.prices {
		lines = append(lines, object{
			"price": price, "quantity": inv.usage[price["product"].(string)], "period": object{"start": inv.from.Unix(), "end": inv.to.Unix()},
		})
	}
	return object{
		"id": inv.id, "number": inv.id, "status": inv.status, "created": inv.to.Unix(), "attempt_count": 1, "currency": "usd", "lines": page(lines),
	}
}

// Subscribe completes the Checkout whose address is given.
func (s *Server) Subscribe(url string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, known := s.sessions[path.Base(url)]
	if !known {
		s.complain("%q is no open Checkout", url)
	}
	delete(s.sessions, path.Base(url))
	now := s.now().Truncate(time.Second)
	s.subscriptions = append(s.subscriptions, &subscription{session: from, id: s.newID("sub"), started: now, from: now, to: from.anchor})
}

// IsOpen reports whether a Checkout can still be completed.
func (s *Server) IsOpen(url string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, open := s.sessions[path.Base(url)]
	return open
}

func (s *Server) each(customer string, change func(*subscription)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance()
	for _, sub := range s.subscriptions {
		if sub.customer == customer {
			change(sub)
		}
	}
}

// Subscriptions counts a customer's subscriptions that have not ended.
func (s *Server) Subscriptions(customer string) (count int) {
	s.each(customer, func(sub *subscription) {
		if !sub.ended {
			count++
		}
	})
	return count
}

// CancelAtPeriodEnd is what the portal's button does.
func (s *Server) CancelAtPeriodEnd(customer string) {
	s.each(customer, func(sub *subscription) { sub.ending = true })
}

// Decline has a customer's payments fail from now on.
func (s *Server) Decline(customer string) {
	s.each(customer, func(sub *subscription) { sub.failing = true })
}

// Pay settles a customer's open invoices, and has later payments succeed.
func (s *Server) Pay(customer string) {
	s.each(customer, func(sub *subscription) {
		sub.failing = false
		for _, inv := range s.invoices {
			if inv.subscription == sub && inv.status == "open" {
				inv.status = "paid"
			}
		}
	})
}

// Invoiced returns the quantity of a meter on each of a customer's final invoices, oldest first.
func (s *Server) Invoiced(customer, meter string) (quantities []int64) {
	s.each(customer, func(sub *subscription) {
		for _, inv := range s.invoices {
			if inv.subscription == sub && inv.status != "draft" {
				quantities = append(quantities, inv.usage[meter])
			}
		}
	})
	return quantities
}

// Webhook returns a signed event about a customer, in an API version newer than the library's.
func Webhook(kind, customer string) (payload []byte, signature string) {
	payload = fmt.Appendf(nil, `{"id":"evt_1","api_version":"2025-09-30.clover","type":%q,"data":{"object":{"customer":%q}}}`, kind, customer)
	return payload, webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: payload, Secret: WebhookSecret}).Header
}
