package envd

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"paddock/fleet/access"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// statusClientGone is what logs and metrics record when the client hung up first.
const statusClientGone = 499

// exchange is one request, and what is learnt about it on the way.
type exchange struct {
	id      id.Request
	route   route
	host    id.Sandbox // empty on the server's own host name
	request *http.Request
	body    *requestBody
	reply   *reply
	target  access.Target
	failure *fault.Error
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func newRequestMetric(registerer prometheus.Registerer) *prometheus.HistogramVec {
	return promauto.With(registerer).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "paddock_envd_request_duration_seconds",
		Help:    "Time to serve an E2B client's request to a sandbox, by route and status.",
		Buckets: prometheus.ExponentialBuckets(0.001, 3, 11),
	}, []string{"route", "status"})
}

// track gives a request its ID, survives its panic, and logs and counts it.
func (f *front) track(w http.ResponseWriter, r *http.Request, to route, host id.Sandbox) {
	start := time.Now()
	e := &exchange{id: id.New[id.Request](), route: to, host: host, reply: &reply{ResponseWriter: w}, body: newRequestBody(w, r)}
	e.request = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e))
	e.request.Body = e.body
	e.setHeaders()
	defer func() {
		e.body.release()
		cause := recover()
		if cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			e.failure = fault.From(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		}
		f.record(r.Context(), e, time.Since(start))
		if cause != nil {
			panic(http.ErrAbortHandler)
		}
	}()
	f.serve(e)
}

func (e *exchange) setHeaders() {
	header := e.reply.Header()
	header.Set("X-Request-Id", string(e.id))
	// A guest's bytes pass through here, so no browser may run them.
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'; img-src 'self'; media-src 'self'")
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "no-referrer")
	// No credential here is ambient, so any page may use one that it holds.
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

func (f *front) serve(e *exchange) {
	if header := e.reply.Header(); isPreflight(e.request) {
		header.Set("Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE")
		header.Set("Access-Control-Allow-Headers", e.request.Header.Get("Access-Control-Request-Headers"))
		header.Set("Access-Control-Max-Age", "7200")
		e.reply.WriteHeader(http.StatusNoContent)
		return
	}
	if err := f.admit(e); err != nil {
		e.refuse(err)
		return
	}
	live, release := f.Standing.While(e.request.Context(), e.target.Caller)
	defer release()
	e.request = e.request.WithContext(live)
	if err := e.route.serve(e); err != nil {
		e.refuse(err)
	}
}

func (f *front) admit(e *exchange) (err error) {
	if allowed := e.route.methods; allowed != "" && !slices.Contains(strings.Split(allowed, ", "), e.request.Method) {
		e.reply.Header().Set("Allow", allowed)
		return fault.New(fault.Invalid, codeWrongMethod, "this route takes only %s", allowed)
	}
	if e.target, err = f.authenticate(e); err != nil {
		return err
	}
	e.target.Caller.Request = e.id
	e.target.Caller.IP, _, _ = net.SplitHostPort(e.request.RemoteAddr)
	return f.Admit(e.request.Context(), e.target.Caller)
}

// record logs the route and not the URL, which can hold a signature or a file's name.
func (f *front) record(ctx context.Context, e *exchange, took time.Duration) {
	status, level := cmp.Or(e.reply.status, http.StatusOK), slog.LevelInfo
	attributes := []slog.Attr{
		slog.String("request_id", string(e.id)), slog.String("route", e.route.name), slog.Duration("took", took),
		slog.String("tenant", string(e.target.Caller.Tenant)), slog.String("actor", e.target.Caller.Actor),
	}
	if e.failure != nil {
		attributes = append(attributes, slog.String("code", e.failure.Code))
		if e.failure.Cause != nil {
			attributes = append(attributes, slog.String("error", e.failure.Cause.Error()))
		}
		if ctx.Err() != nil {
			status = statusClientGone
		} else if e.failure.Kind == fault.Internal || e.failure.Kind == fault.Unavailable {
			level = slog.LevelError
		}
	}
	f.requests.WithLabelValues(e.route.name, strconv.Itoa(status)).Observe(took.Seconds())
	f.Log.LogAttrs(ctx, level, "request", append(attributes, slog.Int("status", status))...)
}
