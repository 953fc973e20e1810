package audit

import (
	"cmp"
	"context"
	"math"
	"strconv"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit/internal/queries"
)

// Search selects events for a reader. A field that is empty selects all.
type Search struct {
	Before  int64 // only events whose Seq is less
	Actor   string
	Subject string
	Action  string // or the start of one, such as "sandbox."
	Target  string
	Outcome Outcome
}

// Recent returns up to limit events, newest first. The page's Next is the Before for the page that follows, in decimal.
func (l *Log) Recent(ctx context.Context, caller tenants.Caller, search Search, limit int) (page tenants.Page[Event], _ error) {
	filter, err := l.admit(ctx, caller, "audit.list", Filter{Subject: search.Subject, Action: search.Action, Target: search.Target})
	size, sizeErr := tenants.PageSize(limit)
	if err := cmp.Or(err, sizeErr); err != nil {
		return page, err
	}
	err = l.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		rows, err := queries.New(tx).Recent(ctx, queries.RecentParams{
			Before: cmp.Or(search.Before, math.MaxInt64), Size: int32(size + 1),
			Actor: search.Actor, Outcome: string(search.Outcome), Subject: filter.Subject, Action: filter.Action, Target: filter.Target,
		})
		page.Items = eventsOf(rows)
		return err
	})
	if len(page.Items) > size {
		page.Items, page.Next = page.Items[:size], strconv.FormatInt(page.Items[size-1].Seq, 10)
	}
	return page, err
}
