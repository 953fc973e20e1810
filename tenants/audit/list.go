package audit

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit/internal/queries"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Event is an entry as the log holds it. Its JSON form is the export's.
type Event struct {
	Seq     int64      `json:"seq"`
	Time    time.Time  `json:"time"`
	Actor   string     `json:"actor"`
	Subject string     `json:"subject"`
	Action  string     `json:"action"`
	Target  string     `json:"target"`
	Outcome Outcome    `json:"outcome"`
	Code    string     `json:"code"`
	IP      string     `json:"ip"`
	Request id.Request `json:"request_id"`
}

// Filter selects events. A field that is empty selects all.
type Filter struct {
	After   int64 // only events whose Seq is greater
	Subject string
	Action  string
	Target  string
}

// List returns up to limit events, oldest first; zero means the default size.
// The page's Next is the After for the page that follows, in decimal.
func (l *Log) List(ctx context.Context, caller tenants.Caller, filter Filter, limit int) (tenants.Page[Event], error) {
	const action = "audit.list"
	filter, err := l.admit(ctx, caller, action, filter)
	if err != nil {
		return tenants.Page[Event]{}, err
	}
	size, err := tenants.PageSize(limit)
	if err != nil {
		return tenants.Page[Event]{}, l.Refused(ctx, caller, action, "", err)
	}
	events, err := l.read(ctx, caller, filter, math.MaxInt64, size+1)
	if len(events) <= size {
		return tenants.Page[Event]{Items: events}, err
	}
	return tenants.Page[Event]{Items: events[:size], Next: strconv.FormatInt(events[size-1].Seq, 10)}, nil
}

// admit checks that the caller may read the log, and returns the filter that applies.
func (l *Log) admit(ctx context.Context, caller tenants.Caller, action string, filter Filter) (Filter, error) {
	if err := l.Require(ctx, caller, tenants.AuditRead, action, ""); err != nil {
		return Filter{}, err
	}
	var err error
	filter.Subject, err = caller.ResolveSubject(filter.Subject)
	return filter, l.Refused(ctx, caller, action, "", cmp.Or(err, filter.check()))
}

func (f Filter) check() error {
	if f.After < 0 {
		return fault.Invalidf("after must be 0 or more, not %d", f.After)
	}
	return cmp.Or(
		tenants.CheckText("action", f.Action, MaxFieldBytes),
		tenants.CheckText("target", f.Target, MaxFieldBytes),
	)
}

func (l *Log) read(ctx context.Context, caller tenants.Caller, filter Filter, through int64, size int) ([]Event, error) {
	var rows []queries.AuditLog
	err := l.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) (err error) {
		rows, err = queries.New(tx).List(ctx, queries.ListParams{
			After: filter.After, Through: through, Size: int32(size),
			Subject: filter.Subject, Action: filter.Action, Target: filter.Target,
		})
		return err
	})
	return eventsOf(rows), err
}

func eventsOf(rows []queries.AuditLog) []Event {
	events := make([]Event, len(rows))
	for i, row := range rows {
		events[i] = Event{
			Seq: row.Seq, Time: row.Time.UTC(), Actor: row.Actor, Subject: row.Subject, Action: row.Action,
			Target: row.Target, Outcome: Outcome(row.Outcome), Code: row.Code, IP: row.Ip, Request: row.RequestID,
		}
	}
	return events
}
