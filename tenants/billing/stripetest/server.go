// Package stripetest is a stand-in for Stripe's service, with the state and the faults that
// stripe-mock lacks. It follows Stripe's documentation; it has not been compared with the live service.
package stripetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// The credentials that the stand-in takes.
const (
	Key           = "sk_test_standin"
	WebhookSecret = "whsec_standin" //nolint:gosec // it opens nothing
)

// Fault is what goes wrong with a request.
type Fault int

// The faults.
const (
	None      Fault = iota
	LoseReply       // it is carried out, and the connection is cut
	Throttle        // a 429
	Down            // a 503, and nothing is done
)

// Server is a running stand-in. Its methods are safe for concurrent use.
type Server struct {
	URL string

	now    func() time.Time
	mux    *http.ServeMux
	server *httptest.Server

	mu            sync.Mutex
	complaints    error
	fault         func(*http.Request) Fault
	check         func(*http.Request)
	serial        int
	replies       map[string]reply // by idempotency key
	catalog       map[string][]object
	sessions      map[string]session
	subscriptions []*subscription
	invoices      []*invoice
	events        []event
}

// object is a JSON object of Stripe's, whose fields have any type.
type object map[string]any

type reply struct {
	status int
	body   object
	form   string
	at     time.Time
}

// New is Start for one test, which fails if the stand-in is misused.
func New(t testing.TB, now func() time.Time) *Server {
	s := Start(now)
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Start starts a stand-in on loopback, which lives by the given clock.
func Start(now func() time.Time) *Server {
	s := &Server{now: now, mux: http.NewServeMux(), replies: map[string]reply{}, catalog: map[string][]object{}, sessions: map[string]session{}}
	s.catalogRoutes()
	s.meterRoutes()
	s.subscriptionRoutes()
	s.server = httptest.NewServer(s.mux)
	s.URL = s.server.URL
	return s
}

// Close stops the stand-in, and returns what it was sent that no correct client would send.
func (s *Server) Close() error {
	s.server.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.complaints
}

func (s *Server) complain(format string, args ...any) {
	s.complaints = errors.Join(s.complaints, fmt.Errorf(format, args...))
}

// Fail decides the fault of each request from now on. nil means none.
func (s *Server) Fail(fault func(*http.Request) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

func (s *Server) route(pattern string, handler func(*http.Request) reply) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		method := r.Method
		if method == http.MethodDelete { // which has a form too, that ParseForm would skip
			r.Method = http.MethodPost
		}
		if err := r.ParseForm(); err != nil {
			s.complain("%s: %w", pattern, err)
		}
		r.Method = method
		if s.check != nil {
			s.check(r)
		}
		fault := None
		if s.fault != nil {
			fault = s.fault(r)
		}
		var answer reply
		switch {
		case r.Header.Get("Authorization") != "Bearer "+Key:
			answer = refuse(http.StatusUnauthorized, "Invalid API key")
		case fault == Throttle:
			answer = refuse(http.StatusTooManyRequests, "Too many requests")
		case fault == Down:
			answer = refuse(http.StatusServiceUnavailable, "Unavailable")
		default:
			s.advance()
			answer = s.once(r, handler)
		}
		// A new connection each time, or Go's client would repeat a cut request by itself.
		w.Header().Set("Connection", "close")
		if fault == LoseReply {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(answer.status)
		_ = json.NewEncoder(w).Encode(answer.body)
	})
}

func (s *Server) once(r *http.Request, handler func(*http.Request) reply) reply {
	if r.Method != http.MethodPost {
		return handler(r)
	}
	key := r.Header.Get("Idempotency-Key")
	answer, known := s.replies[key]
	if !known || s.now().Sub(answer.at) > 24*time.Hour {
		answer = handler(r)
		answer.form, answer.at = r.Form.Encode(), s.now()
		s.replies[key] = answer
	} else if answer.form != r.Form.Encode() {
		s.complain("the idempotency key %q was used for two different requests", key)
		return refuse(http.StatusBadRequest, "The key was used with other parameters")
	}
	return answer
}

func (s *Server) newID(prefix string) string {
	s.serial++
	return fmt.Sprintf("%s_%06d", prefix, s.serial)
}

func ok(body object) reply { return reply{status: http.StatusOK, body: body} }

func page(items []object) object {
	return object{"object": "list", "has_more": false, "data": append([]object{}, items...)}
}

func refuse(status int, message string) reply {
	return reply{status: status, body: object{"error": object{"type": "invalid_request_error", "message": message}}}
}
