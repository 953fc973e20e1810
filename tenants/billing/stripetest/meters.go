package stripetest

import (
	"net/http"
	"strconv"
	"time"
)

// SummaryLag is how long an event takes to show in summaries and on invoices.
const SummaryLag = 2 * time.Minute

type event struct {
	identifier, customer, meter string
	value                       int64
	time, received              time.Time
}

func (s *Server) meterRoutes() {
	s.route("POST /v1/billing/meter_events", func(r *http.Request) reply {
		e := event{
			identifier: r.Form.Get("identifier"), customer: r.Form.Get("payload[stripe_customer_id]"), meter: r.Form.Get("event_name"),
			value: number(r, "payload[value]"), time: time.Unix(number(r, "timestamp"), 0), received: s.now(),
		}
		if age := e.received.Sub(e.time); e.value <= 0 || e.value >= 1e15 || len(e.identifier) > 100 || age > 35*24*time.Hour || age < -5*time.Minute {
			s.complain("an event that Stripe would refuse: %+v", e)
			return refuse(http.StatusBadRequest, "Invalid event")
		}
		if s.find("billing/meters", "event_name", e.meter) == nil {
			return refuse(http.StatusBadRequest, "No active meter has that event name")
		}
		for _, earlier := range s.events {
			if earlier.identifier == e.identifier && e.received.Sub(earlier.received) <= 24*time.Hour {
				return refuse(http.StatusBadRequest, "An event already exists with identifier "+e.identifier+".")
			}
		}
		s.events = append(s.events, e)
		return ok(object{"identifier": e.identifier})
	})
	s.route("GET /v1/billing/meters/{id}/event_summaries", func(r *http.Request) reply {
		meter, from, to := s.find("billing/meters", "id", r.PathValue("id")), number(r, "start_time"), number(r, "end_time")
		if meter == nil || from%60 != 0 || to%60 != 0 || from >= to {
			return refuse(http.StatusBadRequest, "No such meter, or the times are not whole minutes in order")
		}
		total := s.sum(r.Form.Get("customer"), meter["event_name"].(string), time.Unix(from, 0), time.Unix(to, 0), s.now())
		return ok(page([]object{{"id": s.newID("sum"), "aggregated_value": total}}))
	})
}

// sum adds the events with a time in [from, to) that Stripe had processed by asOf.
func (s *Server) sum(customer, meter string, from, to, asOf time.Time) (total int64) {
	for _, e := range s.events {
		if e.customer == customer && e.meter == meter && !e.time.Before(from) && e.time.Before(to) && asOf.Sub(e.received) >= SummaryLag {
			total += e.value
		}
	}
	return total
}

// Metered returns the sum of all the events that a customer's meter has accepted.
func (s *Server) Metered(customer, meter string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	never := s.now().AddDate(1, 0, 0)
	return s.sum(customer, meter, time.Time{}, never, never)
}

func number(r *http.Request, field string) int64 {
	value, _ := strconv.ParseInt(r.Form.Get(field), 10, 64) // 0 is refused
	return value
}
