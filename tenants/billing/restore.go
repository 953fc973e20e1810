package billing

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/billing/internal/queries"
)

// BeginRestore says that Stripe may have been sent more than this database, a backup, knows of.
func BeginRestore(ctx context.Context, tx pgx.Tx, now time.Time) error {
	return queries.New(tx).RealignAll(ctx, new(now.Add(SettleTime)))
}

// realign finds how far each of Stripe's meters is ahead of the restored counts. Events
// use that up before any is sent, so usage that the ledger gains again is not charged again.
func (t *turn) realign(ctx context.Context) error {
	periods, err := t.periods(ctx, t.system())
	if err != nil {
		return err
	} else if len(periods) > 0 && t.now().Before(*t.account.RealignAt) {
		return errSettling
	}
	waiting, err := t.system().Events(ctx, t.account.TenantID)
	if err != nil {
		return err
	}
	ahead := amounts{}
	for i := 0; i < len(meters) && len(periods) > 0; i++ {
		m := meters[i]
		total, err := t.config.Stripe.Total(ctx, *t.account.CustomerID, m.Name, periods[0].StartsAt, t.now().Add(time.Minute))
		if err != nil {
			return err
		}
		ahead[m.Name] = max(0, total-countedIn(periods).units(m)+unitsIn(waiting, m))
	}
	return t.holding(ctx, func(_ pgx.Tx, q *queries.Queries) error {
		if err := q.ForgetDoubts(ctx, t.account.TenantID); err != nil {
			return err
		}
		return t.saveAhead(ctx, q, ahead)
	})
}

// ahead is, in Stripe's units, what each meter has that no event of this database's accounts for.
func (t *turn) ahead() (ahead amounts, err error) {
	err = json.Unmarshal(t.account.Ahead, &ahead)
	return ahead, err
}

func (t *turn) saveAhead(ctx context.Context, q *queries.Queries, ahead amounts) (err error) {
	if t.account.Ahead, err = json.Marshal(ahead); err != nil {
		return err
	}
	return q.SaveAhead(ctx, queries.SaveAheadParams{TenantID: t.account.TenantID, Ahead: t.account.Ahead})
}

// offset takes from an event the part that Stripe has already.
func (t *turn) offset(ctx context.Context, event *queries.MeterEvent) error {
	ahead, err := t.ahead()
	has := min(ahead[event.Meter], event.Value)
	if err != nil || has == 0 {
		return err
	}
	ahead[event.Meter] -= has
	event.Value -= has
	return t.holding(ctx, func(_ pgx.Tx, q *queries.Queries) error {
		if err := q.SetEventValue(ctx, queries.SetEventValueParams{TenantID: event.TenantID, N: event.N, Value: event.Value}); err != nil {
			return err
		}
		return t.saveAhead(ctx, q, ahead)
	})
}
