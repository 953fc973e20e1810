package egresslog

import (
	"cmp"
	"context"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/egress/egresslog/internal/queries"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// The bounds of Observed.
const (
	MaxObservedEntries = 100_000 // the newest
	MaxObservations    = 10_000
)

// Filter selects entries. A field that is empty selects all.
type Filter struct {
	Sandbox  id.Sandbox
	Subject  string
	Host     string // a name, "*.name" or an address
	Decision spool.Decision
	Since    time.Time
}

// Page is a part of the log. Next is empty on the last page, as in any list.
type Page struct {
	tenants.Page[Entry]
	// Resume is never empty. A follower asks again with it for a cursor, and gets
	// each later entry once. An entry that was pending is not given a second time.
	Resume string
}

// List returns entries in the order in which they were stored, oldest first.
func (l *Log) List(ctx context.Context, caller tenants.Caller, filter Filter, request tenants.PageRequest) (Page, error) {
	var rows []queries.EgressLog
	params, invalid := filter.params(caller, request)
	err := l.read(ctx, caller, "egress_log.list", filter.Sandbox, func(q *queries.Queries) (err error) {
		if invalid != nil {
			return invalid
		}
		if params.Through, err = q.Head(ctx); err != nil || params.Through == params.After {
			return err
		}
		if params.Through < params.After { // as after a database restore
			return fault.New(fault.Invalid, "invalid_cursor", "the cursor is past the end of the log: start again without one")
		}
		if err := q.PlanEachTime(ctx); err != nil {
			return err
		}
		rows, err = q.List(ctx, params)
		return err
	})
	if err != nil {
		return Page{}, err
	}
	page := Page{Resume: strconv.FormatInt(params.Through, 10)}
	if len(rows) == int(params.Size) {
		rows = rows[:len(rows)-1]
		page.Next = strconv.FormatInt(rows[len(rows)-1].Seq, 10)
		page.Resume = page.Next
	}
	for _, row := range rows {
		page.Items = append(page.Items, fromRow(row))
	}
	return page, nil
}

// params asks for one row more than fits, which tells List that another page follows.
func (f Filter) params(caller tenants.Caller, request tenants.PageRequest) (queries.ListParams, error) {
	subject, subjectErr := caller.ResolveSubject(f.Subject)
	size, sizeErr := tenants.PageSize(request.Limit)
	after, cursorErr := strconv.ParseUint(cmp.Or(request.Cursor, "0"), 10, 63)
	params := queries.ListParams{
		After: int64(after), Since: f.Since, Size: int32(size) + 1, Sandbox: string(f.Sandbox), Subject: subject, Decision: string(f.Decision),
	}
	switch {
	case cursorErr != nil:
		return params, fault.New(fault.Invalid, "invalid_cursor", "the cursor is not valid: pass that of the previous page unchanged")
	case f.Decision != "" && f.Decision != spool.Allow && f.Decision != spool.Deny:
		return params, fault.Invalidf("decision must be %s or %s", spool.Allow, spool.Deny)
	}
	if address, err := netip.ParseAddr(f.Host); err == nil {
		params.Host = address.String()
	} else if f.Host != "" {
		pattern, err := policy.ParseHostPattern(f.Host)
		if err != nil {
			return params, fault.Invalidf("host: %v", err)
		}
		if suffix, wild := strings.CutPrefix(pattern.String(), "*"); wild {
			params.Suffix = suffix
		} else {
			params.Host = suffix
		}
	}
	return params, cmp.Or(subjectErr, sizeErr)
}

// Observed returns, for policy.Suggest, the different things that a sandbox was
// let do, and whether a bound left some out. A sandbox that is someone else's,
// or does not exist, has done nothing.
func (l *Log) Observed(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (observed []policy.Observation, partial bool, err error) {
	var rows []queries.ObservedRow
	err = l.read(ctx, caller, "egress_log.observe", sandbox, func(q *queries.Queries) (err error) {
		rows, err = q.Observed(ctx, queries.ObservedParams{SandboxID: sandbox, Scan: MaxObservedEntries, Size: MaxObservations + 1})
		return err
	})
	if err != nil || len(rows) == 0 {
		return nil, false, err
	}
	for _, row := range rows[:min(len(rows), MaxObservations)] {
		observed = append(observed, policy.Observation{Kind: row.Kind, Host: row.Host, Port: int(row.Port), Method: row.Method, Path: row.Path})
	}
	return observed, len(rows) > MaxObservations || rows[0].Scanned == MaxObservedEntries, nil
}

// read checks the caller's scope, runs fn in its transaction, and audits a refusal.
func (l *Log) read(ctx context.Context, caller tenants.Caller, action string, sandbox id.Sandbox, fn func(*queries.Queries) error) error {
	if err := l.audit.Require(ctx, caller, tenants.SandboxesRead, action, string(sandbox)); err != nil {
		return err
	}
	return l.audit.Refused(ctx, caller, action, string(sandbox), l.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		if sandbox != "" && !sandbox.Valid() {
			return fault.Missing("sandbox")
		}
		return fn(queries.New(tx))
	}))
}

func fromRow(row queries.EgressLog) Entry {
	return Entry{Tenant: row.TenantID, Subject: row.Subject, Entry: spool.Entry{
		ID: row.ID, Time: row.Time.UTC(), Sandbox: row.SandboxID, Kind: spool.Kind(row.Kind),
		Host: row.Host, Port: int(row.Port), Method: row.Method, Path: row.Path,
		Decision: spool.Decision(row.Decision), ReportOnly: row.ReportOnly, Rule: row.Rule, Reason: row.Reason, Profile: row.Profile,
		Status: int(row.Status), BytesSent: row.BytesSent, BytesReceived: row.BytesReceived,
		Secrets: row.Secrets, Pending: row.Pending, Dropped: row.Dropped,
	}}
}
