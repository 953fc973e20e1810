package console

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"paddock/tenants"
	"paddock/tenants/billing"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/fault"
	"paddock/tenants/idempotency"
	"paddock/tenants/members"
	"paddock/tenants/quota"
	"paddock/web"
)

const (
	billingPage = "/usage/billing"
	// stripePatience is how long the page waits for Stripe, before it is shown without the answer.
	stripePatience = 5 * time.Second
)

func (s *server) billingRoutes() {
	s.personal("GET /billing", s.findBilling)
	s.team("GET "+billingPage, members.Viewer, s.showBilling)
	s.team("GET "+billingPage+"/back", members.Admin, s.returnFromStripe)
	s.team("POST "+billingPage+"/cap", members.Admin, s.setCap).orShow(s.showBilling)
	s.team("POST "+billingPage+"/checkout", members.Admin, s.checkOut).orShow(s.showBilling)
	s.team("POST "+billingPage+"/portal", members.Admin, s.openPortal).orShow(s.showBilling)
}

// findBilling serves the links that name no team.
func (s *server) findBilling(v *visit) error {
	teams, err := s.Members.Teams(v.ctx, v.who)
	if err != nil {
		return err
	}
	if len(teams) == 0 {
		return v.done(root, "")
	}
	return v.done(teamPath(v.lastTeam(teams).ID, billingPage), "")
}

func (s *server) showBilling(v *visit) error {
	status, err := s.Billing.Status(v.ctx, v.caller)
	if err != nil {
		return err
	}
	view := web.Billing{
		Notice: v.spendingNotice(status), Refusal: v.refusal(), Period: periodText(status.From, status.To),
		Cost: dollars(status.Cost), Credit: dollars(status.Plan.MonthlyCredit), Charge: dollars(status.Charge),
		Plan: planCard(status.Plan), Offers: each(status.Offers, planCard), Payments: status.Payments, Subscribed: status.Subscribed,
		Cap: v.formNamed("cap"), MayChange: v.caller.Has(tenants.BillingWrite),
	}
	view.Notice.Href = "" // it would lead here
	if status.Ending {
		view.Ending = web.Date(status.To)
	}
	if b := status.Budget; b != nil {
		view.Budget = []web.Gauge{{Label: budgetName(b), Used: inDollars(b.Spent), Limit: inDollars(b.Limit), Text: dollars(b.Spent) + " of " + dollars(b.Limit)}}
	}
	if view.Cap.Error == "" && status.Cap != nil {
		view.Cap.Values = url.Values{"cap": {status.Cap.Decimal()}}
	}
	ctx, cancel := context.WithTimeout(v.ctx, stripePatience)
	defer cancel()
	invoices, err := s.Billing.Invoices(ctx, v.caller)
	if view.InvoicesError, err = excuse(err); err != nil {
		return err
	}
	view.Invoices = each(invoices, invoiceRow)
	return v.page(web.BillingPage(view))
}

func budgetName(b *billing.Budget) string {
	if b.Reason == quota.CreditSpent {
		return "Free credit"
	}
	return "Spending cap"
}

func budgetText(status billing.Status) string {
	switch b := status.Budget; {
	case b == nil:
		return "No spending cap"
	case b.Reason == quota.CreditSpent:
		return "Of " + dollars(b.Limit) + " free credit"
	}
	return "Capped at " + dollars(status.Plan.MonthlyCredit+*status.Cap) + ", with the credit"
}

// spendingNotice warns of a hold that is coming. One that has come is the frame's banner.
func (v *visit) spendingNotice(status billing.Status) web.Message {
	notice := web.Message{Tone: web.Warning, Link: "Plan and billing", Href: v.path(billingPage)}
	switch b := status.Budget; {
	case len(status.Holds) > 0:
	case status.SuspendAt != nil:
		notice.Tone, notice.Text = web.Danger, "A payment has failed. Unless it is made, sandboxes are suspended on "+web.Date(*status.SuspendAt)+"."
	case b.Warning() > 0:
		notice.Text = fmt.Sprintf("%s of the %s of %s is used. When it all is, sandboxes are suspended.", dollars(b.Spent), strings.ToLower(budgetName(b)), dollars(b.Limit))
	}
	return notice
}

func planCard(plan quota.Plan) web.PlanCard {
	card := web.PlanCard{Name: string(plan.Name), Title: plan.Title, Price: "No monthly fee"}
	if plan.MonthlyFee > 0 {
		card.Price = dollars(plan.MonthlyFee) + " a month, plus usage"
	}
	if plan.MonthlyCredit > 0 {
		card.Points = append(card.Points, dollars(plan.MonthlyCredit)+" of usage each month")
	}
	for _, point := range []struct {
		limit quota.Limit
		text  string
	}{{quota.Sandboxes, "sandboxes at once"}, {quota.VCPUs, "vCPUs"}, {quota.MemoryMiB, "memory"}, {quota.StoredBytes, "storage"}, {quota.Builds, "builds at once"}} {
		amount := "Unlimited"
		if most := plan.Limits.Of(point.limit); most != quota.Unlimited {
			amount = limitText(point.limit, most)
		}
		card.Points = append(card.Points, amount+" "+point.text)
	}
	if lifetime := plan.Limits.Lifetime(); lifetime > 0 {
		card.Points = append(card.Points, "Runs of up to "+web.Span(lifetime))
	}
	return card
}

func invoiceRow(invoice stripeapi.Invoice) web.InvoiceRow {
	row := web.InvoiceRow{
		Number: invoice.Number, State: invoice.Status, Total: dollars(quota.Money(invoice.TotalCents) * quota.Cent), URL: invoice.URL, PDF: invoice.PDF, Created: invoice.Created,
	}
	if invoice.Overdue {
		row.State = "overdue"
	}
	return row
}

func (s *server) setCap(v *visit) error {
	var limit *quota.Money
	news := "There is no spending cap."
	if v.text("cap") != "" {
		amount, err := quota.ParseMoney(strings.TrimPrefix(v.text("cap"), "$"))
		if err != nil {
			return fault.Invalidf("give the cap in dollars, such as 250 or 99.50, or leave it empty for none")
		}
		limit, news = &amount, "The spending cap is "+dollars(amount)+" a month."
	}
	if _, err := s.Billing.SetCap(v.ctx, v.caller, limit); err != nil {
		return err
	}
	return v.done(v.path(billingPage), news)
}

func (s *server) checkOut(v *visit) error {
	address, err := s.Billing.Checkout(v.ctx, v.caller, idempotency.Key{}, tenants.Plan(v.value("plan")), s.PublicURL+v.path(billingPage+"/back"))
	if err != nil {
		return err
	}
	return v.leave(address)
}

func (s *server) openPortal(v *visit) error {
	address, err := s.Billing.Portal(v.ctx, v.caller, idempotency.Key{}, s.PublicURL+v.path(billingPage+"/back"))
	if err != nil {
		return err
	}
	return v.leave(address)
}

// returnFromStripe shows what was done there, without waiting for the webhook. If Stripe cannot be asked, that still comes.
func (s *server) returnFromStripe(v *visit) error {
	if _, err := excuse(s.Billing.Refresh(v.ctx, v.caller)); err != nil {
		return err
	}
	return v.done(v.path(billingPage), "")
}
