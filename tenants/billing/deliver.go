package billing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/billing/internal/queries"
	"paddock/tenants/billing/stripeapi"
)

const (
	// repeatWindow is for how long an event whose fate is unknown is sent again. Stripe knows a repeat for 24 hours.
	repeatWindow = 23 * time.Hour
	// draftWindow is for how long after a period's end its invoice is trusted to take usage. Stripe finalises it after an hour.
	draftWindow = 45 * time.Minute
	// SettleTime is how long an event is given to show in Stripe's totals.
	SettleTime = 15 * time.Minute
)

var errSettling = errors.New("waiting for Stripe's totals to show whether it has an event")

// deliver sends the waiting events in order, and stops at the first that fails. So at most one is ever in doubt.
func (t *turn) deliver(ctx context.Context) error {
	events, err := t.system().Events(ctx, t.account.TenantID)
	for i := 0; err == nil && i < len(events); i++ {
		if err := t.offset(ctx, &events[i]); err != nil {
			return err
		}
		event, arrived := events[i], events[i].Value == 0
		if event.DoubtSince != nil && t.now().Sub(*event.DoubtSince) > repeatWindow {
			if arrived, err = t.arrived(ctx, events[i:]); err != nil {
				return err
			}
			event.DoubtSince, event.DoubtUntil = nil, nil
		}
		if !arrived {
			if err := t.send(ctx, event); err != nil {
				return fmt.Errorf("sending usage: %w", err)
			}
		}
		err = t.system().DeleteEvent(ctx, queries.DeleteEventParams{TenantID: event.TenantID, N: event.N})
	}
	return err
}

// send records the doubt first, since a crash may follow the call.
func (t *turn) send(ctx context.Context, event queries.MeterEvent) error {
	now := t.now()
	certain := queries.SaveAttemptParams{
		TenantID: event.TenantID, N: event.N, Attempts: event.Attempts + 1, DoubtSince: event.DoubtSince, DoubtUntil: event.DoubtUntil,
	}
	doubtful := certain
	if doubtful.DoubtUntil = &now; doubtful.DoubtSince == nil {
		doubtful.DoubtSince = &now
	}
	save := func(attempt queries.SaveAttemptParams) error {
		return t.holding(ctx, func(_ pgx.Tx, q *queries.Queries) error { return q.SaveAttempt(ctx, attempt) })
	}
	if err := save(doubtful); err != nil {
		return err
	}
	err := t.config.Stripe.Send(ctx, stripeapi.Event{
		Identifier: event.Identifier, Attempt: int(certain.Attempts), Customer: *t.account.CustomerID,
		Meter: event.Meter, Value: event.Value, Time: stamp(now, event.PeriodEnd),
	})
	if stripeapi.Refused(err) {
		return errors.Join(err, save(certain))
	}
	return err
}

// stamp puts usage in its own period while that period's invoice is a draft, and after that in the open one.
func stamp(now, periodEnd time.Time) time.Time {
	if now.Before(periodEnd) || now.Sub(periodEnd) > draftWindow {
		return now
	}
	return periodEnd.Add(-time.Second)
}

// arrived tells from the meter's total whether Stripe has the first of the waiting events. A total
// that fits neither answer counts as yes: a loss is ours, and shows in Reconcile.
func (t *turn) arrived(ctx context.Context, waiting []queries.MeterEvent) (bool, error) {
	event := waiting[0]
	if t.now().Sub(*event.DoubtUntil) < SettleTime {
		return false, errSettling
	}
	periods, err := t.periods(ctx, t.system())
	if err != nil {
		return false, err
	}
	m := meters[slices.IndexFunc(meters, func(m meter) bool { return m.Name == event.Meter })]
	total, err := t.config.Stripe.Total(ctx, *t.account.CustomerID, m.Name, periods[0].StartsAt, t.now().Add(time.Minute))
	return total > countedIn(periods).units(m)-unitsIn(waiting, m), err
}

func unitsIn(events []queries.MeterEvent, m meter) (units int64) {
	for _, event := range events {
		if event.Meter == m.Name {
			units += event.Value
		}
	}
	return units
}
