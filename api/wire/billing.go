package wire

import "time"

// Billing is what a tenant has spent in the present period. Money is US dollars, as exact decimal text.
type Billing struct {
	Plan        string    `json:"plan"`
	PeriodStart time.Time `json:"period_start"`
	PeriodEnd   time.Time `json:"period_end"`

	MonthlyFee    string   `json:"monthly_fee_usd"`
	MonthlyCredit string   `json:"monthly_credit_usd"`
	Cost          string   `json:"cost_usd" doc:"The price of the usage so far."`
	Charge        string   `json:"charge_usd" doc:"What the credit leaves of the cost."`
	Cap           *string  `json:"cap_usd" doc:"The limit on the charge."`
	Warning       int      `json:"warning" doc:"80 or 100 from that percentage of the cap or the free credit, and otherwise 0."`
	Holds         []string `json:"holds" doc:"Why sandboxes are suspended and may not start."`

	Payments   bool       `json:"payments" doc:"Whether this installation takes payments."`
	Subscribed bool       `json:"subscribed"`
	Ending     bool       `json:"ending" doc:"The subscription ends with this period."`
	SuspendAt  *time.Time `json:"suspend_at" doc:"When an overdue payment has the sandboxes suspended."`
	Offers     []string   `json:"offers" doc:"The plans that Checkout takes now."`
}

// SetCap limits a tenant's charge for usage in each period.
type SetCap struct {
	Cap string `json:"cap_usd" maxLength:"20" doc:"Dollars and cents, such as 250 or 19.50."`
}

// Checkout asks for Stripe's page on which to subscribe.
type Checkout struct {
	Plan string `json:"plan" maxLength:"64"`
	Portal
}

// Portal asks for Stripe's page on which to pay, change cards and cancel.
type Portal struct {
	ReturnURL string `json:"return_url,omitempty" doc:"Where Stripe sends the person afterwards. Default: the console's billing page."`
}

// PaymentPage is a page of Stripe's, which works for a short time.
type PaymentPage struct {
	URL string `json:"url"`
}

// Invoice is one that Stripe has finalised.
type Invoice struct {
	ID         string    `json:"id"`
	Number     string    `json:"number"`
	Status     string    `json:"status" doc:"open, paid, void or uncollectible."`
	CreatedAt  time.Time `json:"created_at"`
	TotalCents int64     `json:"total_cents"`
	Currency   string    `json:"currency"`
	URL        string    `json:"url"`
	PDFURL     string    `json:"pdf_url"`
}
