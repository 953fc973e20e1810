package stripeapi

import (
	"context"
	"time"

	"github.com/stripe/stripe-go/v76"
)

// Invoice is one that Stripe has finalised.
type Invoice struct {
	ID, Number string
	Status     string // open, paid, void or uncollectible
	Created    time.Time
	TotalCents int64
	Currency   string
	URL, PDF   string
	// Overdue says that a payment failed, and that the invoice is still to be paid.
	Overdue bool
	// Usage is the quantities on it, by the name of each meter. PeriodEnd is where they end.
	Usage     map[string]int64
	PeriodEnd time.Time
}

// Invoices returns a customer's newest invoices, at most limit of them.
func (c *Client) Invoices(ctx context.Context, customer string, limit int) ([]Invoice, error) {
	var found []Invoice
	all := c.api.Invoices.List(&stripe.InvoiceListParams{ListParams: list(ctx), Customer: &customer})
	for len(found) < limit && all.Next() {
		if invoice := all.Invoice(); invoice.Status != stripe.InvoiceStatusDraft {
			found = append(found, invoiceOf(invoice))
		}
	}
	return found, all.Err()
}

// invoiceOf reads the lines that come with an invoice: the first ten, where Paddock's prices make at most six.
func invoiceOf(from *stripe.Invoice) Invoice {
	invoice := Invoice{
		ID: from.ID, Number: from.Number, Status: string(from.Status), Created: at(from.Created), TotalCents: from.Total,
		Currency: string(from.Currency), URL: from.HostedInvoiceURL, PDF: from.InvoicePDF, Usage: map[string]int64{},
		Overdue: from.Status == stripe.InvoiceStatusUncollectible || (from.Status == stripe.InvoiceStatusOpen && from.AttemptCount > 0),
	}
	if from.Lines == nil {
		return invoice
	}
	for _, line := range from.Lines.Data {
		if price := line.Price; price != nil && price.Product != nil && price.Recurring != nil && price.Recurring.Meter != "" && line.Period != nil {
			invoice.Usage[price.Product.ID] += line.Quantity
			invoice.PeriodEnd = at(line.Period.End)
		}
	}
	return invoice
}
