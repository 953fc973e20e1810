package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"paddock/api/client"
	"paddock/api/wire"
)

func newBillingCommand() *cobra.Command {
	return newGroup("billing", "See and cap spending, subscribe, and list invoices",
		billingAction(&cobra.Command{Use: "show", Short: "Show this period's spending", Args: exactly(0)},
			func(ctx context.Context, c *client.Client, _ []string) (wire.Billing, error) { return c.Billing(ctx) }),
		billingAction(&cobra.Command{Use: "cap DOLLARS|none", Short: "Limit each period's charge for usage; sandboxes are suspended at the cap", Args: exactly(1)},
			func(ctx context.Context, c *client.Client, args []string) (wire.Billing, error) {
				if args[0] == "none" {
					return c.RemoveCap(ctx)
				}
				return c.SetCap(ctx, strings.TrimPrefix(args[0], "$"))
			}),
		pageAction(&cobra.Command{Use: "subscribe PLAN", Short: "Print the address of the page on which to subscribe", Args: exactly(1)},
			func(ctx context.Context, c *client.Client, args []string) (wire.PaymentPage, error) {
				return c.Checkout(ctx, wire.Checkout{Plan: args[0]})
			}),
		pageAction(&cobra.Command{Use: "portal", Short: "Print the address of the page on which to pay, change cards and cancel", Args: exactly(0)},
			func(ctx context.Context, c *client.Client, _ []string) (wire.PaymentPage, error) {
				return c.BillingPortal(ctx, wire.Portal{})
			}),
		newInvoicesCommand())
}

func billingAction(cmd *cobra.Command, run func(context.Context, *client.Client, []string) (wire.Billing, error)) *cobra.Command {
	out := newPrinter(cmd)
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		b, err := run(ctx, c, args)
		if err != nil {
			return err
		}
		rows := [][]string{
			{"plan", b.Plan}, {"period", showTime(&b.PeriodStart) + " to " + showTime(&b.PeriodEnd)}, {"monthly fee", "$" + b.MonthlyFee},
			{"cost of usage", "$" + b.Cost}, {"credit", "$" + b.MonthlyCredit}, {"charge for usage", "$" + b.Charge},
		}
		add := func(when bool, name, value string) {
			if when {
				rows = append(rows, []string{name, value})
			}
		}
		if b.Cap != nil {
			rows = append(rows, []string{"cap", "$" + *b.Cap})
		}
		add(b.Warning > 0, "warning", fmt.Sprintf("%d%% of the limit is spent", b.Warning))
		add(len(b.Holds) > 0, "on hold", strings.Join(b.Holds, ", "))
		add(b.SuspendAt != nil, "payment overdue", "pay by "+showTime(b.SuspendAt))
		add(b.Ending, "subscription", "ends with this period")
		add(len(b.Offers) > 0, "can subscribe to", strings.Join(b.Offers, ", "))
		add(!b.Payments, "payments", "off: these figures are estimates")
		return out.print(b, rows...)
	})
}

func pageAction(cmd *cobra.Command, run func(context.Context, *client.Client, []string) (wire.PaymentPage, error)) *cobra.Command {
	out := newPrinter(cmd)
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		page, err := run(ctx, c, args)
		if err != nil {
			return err
		}
		return out.print(page, []string{page.URL})
	})
}

func newInvoicesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "invoices", Short: "List the newest invoices", Args: exactly(0)}
	out := newPrinter(cmd)
	return withClient(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		return printList(out, c.Invoices(ctx), []string{"NUMBER", "CREATED", "STATUS", "TOTAL", "URL"}, func(i wire.Invoice) []string {
			return []string{i.Number, showTime(&i.CreatedAt), i.Status, fmt.Sprintf("%.2f %s", float64(i.TotalCents)/100, strings.ToUpper(i.Currency)), i.URL}
		})
	})
}
