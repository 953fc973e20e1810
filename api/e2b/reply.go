package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// reply is a handler's answer.
type reply struct {
	status int
	json   []byte
	next   string // the token of a list's next page
}

var noContent = reply{status: http.StatusNoContent}

func answer[T any](status int, body T) (reply, error) {
	data, err := json.Marshal(body)
	return reply{status: status, json: data}, err
}

func answerPage[From, To any](page tenants.Page[From], convert func(From) To) (reply, error) {
	r, err := answer(http.StatusOK, convertAll(page.Items, convert))
	r.next = page.Next
	return r, err
}

// convertAll never returns nil, which would be null on the wire.
func convertAll[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func orEmpty[M ~map[string]string](m M) M {
	if m == nil {
		return M{}
	}
	return m
}

var statusOf = map[fault.Kind]int{
	fault.Invalid:         http.StatusBadRequest,
	fault.Unauthenticated: http.StatusUnauthorized,
	fault.Forbidden:       http.StatusForbidden,
	fault.NotFound:        http.StatusNotFound,
	fault.Conflict:        http.StatusConflict,
	fault.TooLarge:        http.StatusRequestEntityTooLarge,
	fault.Limited:         http.StatusTooManyRequests,
	fault.NoSpace:         http.StatusInsufficientStorage,
	fault.Guest:           http.StatusBadGateway,
	fault.Unavailable:     http.StatusServiceUnavailable,
}

// failure is E2B's error.
type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Cause   string `json:"error_code"`
}

// describe also hides the sandboxes that have ended, since E2B has no such state.
func describe(f *fault.Error) failure {
	if f.Code == "sandbox_deleted" || f.Code == "sandbox_failed" {
		f = fault.Missing("sandbox")
	}
	return failure{cmp.Or(statusOf[f.Kind], http.StatusInternalServerError), f.Message, f.Code}
}

// serve gives a request its ID, survives its panic, writes its answer, and logs and counts it.
func (f *front) serve(route string, handle func(*call) (reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		c := &call{ctx: r.Context(), id: id.New[id.Request](), request: r, writer: w}
		header := w.Header()
		header.Set("X-Request-Id", string(c.id))
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		out, err := recovering(c, handle)
		if err != nil {
			cause := fault.From(err)
			told := describe(cause)
			out, _ = answer(told.Code, told) // cannot fail
			header.Set("Should-Retry", strconv.FormatBool(cause.Retryable))
			if cause.Retryable {
				header.Set("Retry-After", strconv.FormatInt(cause.RetrySeconds(), 10))
			}
		}
		if out.next != "" {
			header.Set("X-Next-Token", out.next)
		}
		if out.json != nil {
			header.Set("Content-Type", "application/json")
		}
		w.WriteHeader(out.status)
		_, _ = w.Write(out.json)
		f.record(c, route, out.status, err, time.Since(start))
	}
}

func recovering(c *call, handle func(*call) (reply, error)) (_ reply, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return handle(c)
}

// statusClientGone is what logs and metrics record when the client hung up first.
const statusClientGone = 499

// record logs the route's pattern and not the URL, which can hold a token.
func (f *front) record(c *call, route string, status int, err error, took time.Duration) {
	ctx, level := c.request.Context(), slog.LevelInfo
	switch {
	case err != nil && ctx.Err() != nil:
		status = statusClientGone
	case status >= http.StatusInternalServerError:
		level = slog.LevelError
	}
	f.requests.WithLabelValues(route, strconv.Itoa(status)).Observe(took.Seconds())
	attributes := []slog.Attr{
		slog.String("request_id", string(c.id)), slog.String("route", route), slog.Int("status", status), slog.Duration("took", took),
		slog.String("tenant", string(c.caller.Tenant)), slog.String("actor", c.caller.Actor),
	}
	if err != nil {
		cause := fault.From(err)
		attributes = append(attributes, slog.String("code", cause.Code))
		if cause.Cause != nil {
			attributes = append(attributes, slog.String("error", cause.Cause.Error()))
		}
	}
	f.Log.LogAttrs(ctx, level, "request", attributes...)
}
