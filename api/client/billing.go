package client

import (
	"context"
	"iter"
	"net/http"

	"paddock/api/wire"
)

// Billing returns this period's spending.
func (c *Client) Billing(ctx context.Context) (wire.Billing, error) {
	return call[wire.Billing](ctx, c, get("billing"))
}

// SetCap limits the charge for usage in each period, to dollars such as "250" or "19.50".
func (c *Client) SetCap(ctx context.Context, dollars string) (wire.Billing, error) {
	return call[wire.Billing](ctx, c, newRequest(http.MethodPut, wire.SetCap{Cap: dollars}, "billing", "cap"))
}

// RemoveCap lifts the spending cap.
func (c *Client) RemoveCap(ctx context.Context) (wire.Billing, error) {
	return call[wire.Billing](ctx, c, remove("billing", "cap"))
}

// Checkout opens the page on which to subscribe to a plan.
func (c *Client) Checkout(ctx context.Context, checkout wire.Checkout) (wire.PaymentPage, error) {
	return call[wire.PaymentPage](ctx, c, post(checkout, "billing", "checkout"))
}

// BillingPortal opens the page on which to pay, change cards and cancel.
func (c *Client) BillingPortal(ctx context.Context, portal wire.Portal) (wire.PaymentPage, error) {
	return call[wire.PaymentPage](ctx, c, post(portal, "billing", "portal"))
}

// Invoices lists the newest invoices.
func (c *Client) Invoices(ctx context.Context) iter.Seq2[wire.Invoice, error] {
	return list[wire.Invoice](ctx, c, get("billing", "invoices"), "cursor")
}
