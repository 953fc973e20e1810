package stripeapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/stripe/stripe-go/v76"
)

// The fields of an event's payload.
const (
	customerField = "stripe_customer_id"
	valueField    = "value"
)

// MaxValue is the largest quantity in one event.
const MaxValue = 999_999_999_999_999

// Event is a quantity of usage.
type Event struct {
	// Identifier keeps a repeat from counting, but only for 24 hours.
	Identifier      string
	Attempt         int
	Customer, Meter string
	Value           int64
	Time            time.Time
}

// Send returns nil if Stripe has the event, from this call or an earlier one.
func (c *Client) Send(ctx context.Context, event Event) error {
	_, err := c.api.BillingMeterEvents.New(&stripe.BillingMeterEventParams{
		Params:    write(ctx, fmt.Sprintf("%s-%d", event.Identifier, event.Attempt)),
		EventName: &event.Meter, Identifier: &event.Identifier, Timestamp: new(event.Time.Unix()),
		Payload: map[string]string{customerField: event.Customer, valueField: strconv.FormatInt(event.Value, 10)},
	})
	if answer, ok := errors.AsType[*stripe.Error](err); ok && Refused(err) && strings.Contains(strings.ToLower(answer.Msg), "already exists") {
		return nil
	}
	return err
}

// Total returns what a meter has counted for a customer between two times, which it widens to whole minutes.
// An event shows there some minutes after it is sent.
func (c *Client) Total(ctx context.Context, customer, meter string, from, to time.Time) (int64, error) {
	meterID, err := c.findMeter(ctx, meter)
	if err != nil || meterID == "" {
		return 0, cmp.Or(err, ErrNotSetUp)
	}
	summaries := c.api.BillingMeterEventSummaries.List(&stripe.BillingMeterEventSummaryListParams{
		ListParams: list(ctx), ID: &meterID, Customer: &customer,
		StartTime: new(from.Truncate(time.Minute).Unix()), EndTime: new(to.Add(time.Minute - 1).Truncate(time.Minute).Unix()),
	})
	var total int64
	for summaries.Next() {
		total += int64(math.Round(summaries.BillingMeterEventSummary().AggregatedValue))
	}
	return total, summaries.Err()
}
