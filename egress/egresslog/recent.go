package egresslog

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"

	"github.com/jackc/pgx/v5"

	"paddock/egress/egresslog/internal/queries"
	"paddock/egress/spool"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Recent is List with the newest first, for a person to read. Its cursors are its own.
func (l *Log) Recent(ctx context.Context, caller tenants.Caller, filter Filter, request tenants.PageRequest) (page tenants.Page[Entry], err error) {
	var rows []queries.EgressLog
	p, invalid := filter.params(caller, request)
	err = l.read(ctx, caller, "egress_log.list", filter.Sandbox, func(q *queries.Queries) (err error) {
		if err := cmp.Or(invalid, q.PlanEachTime(ctx)); err != nil {
			return err
		}
		rows, err = q.Recent(ctx, queries.RecentParams{
			Before: cmp.Or(p.After, math.MaxInt64), Since: p.Since, Size: p.Size,
			Sandbox: p.Sandbox, Subject: p.Subject, Decision: p.Decision, Host: p.Host, Suffix: p.Suffix,
		})
		return err
	})
	if err == nil && len(rows) == int(p.Size) {
		rows = rows[:len(rows)-1]
		page.Next = strconv.FormatInt(rows[len(rows)-1].Seq, 10)
	}
	for _, row := range rows {
		page.Items = append(page.Items, fromRow(row))
	}
	return page, err
}

// Entry returns one of a sandbox's entries.
func (l *Log) Entry(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox, entry string) (Entry, error) {
	var row queries.EgressLog
	err := l.read(ctx, caller, "egress_log.read", sandbox, func(q *queries.Queries) (err error) {
		if tenants.CheckText("entry", entry, spool.MaxTextBytes) != nil {
			return fault.Missing("entry")
		}
		if row, err = q.Get(ctx, queries.GetParams{SandboxID: sandbox, ID: entry}); errors.Is(err, pgx.ErrNoRows) {
			return fault.Missing("entry")
		}
		return err
	})
	return fromRow(row), err
}
