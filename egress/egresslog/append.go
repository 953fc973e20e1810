package egresslog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/egress/egresslog/internal/queries"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/secrets/values"
	"paddock/tenants/db"
	"paddock/tenants/id"
)

const (
	appendBatch  = 1000 // entries in one transaction
	maxWordBytes = 128  // of an ID, a kind, a method or a secret's name
	maxStatus    = 999
)

// Append stores entries, of any tenants. It is safe to repeat: an entry is known
// by its sandbox and ID, and a finished copy completes a pending one, in its
// place. Nothing that a worker wrote can make it fail: text is cut and cleaned,
// and numbers and times are brought into range.
func (l *Log) Append(ctx context.Context, entries []Entry) error {
	byTenant := map[id.Tenant][]Entry{}
	for _, entry := range entries {
		if !entry.Tenant.Valid() || !entry.Sandbox.Valid() {
			return fmt.Errorf("egresslog: an entry has the tenant %.64q and the sandbox %.64q", entry.Tenant, entry.Sandbox)
		}
		byTenant[entry.Tenant] = append(byTenant[entry.Tenant], entry.cleaned())
	}
	var failures []error
	for tenant, entries := range byTenant {
		for batch := range slices.Chunk(entries, appendBatch) {
			err := l.db.InTenant(ctx, db.Scope{Tenant: tenant}, func(tx pgx.Tx) error {
				if err := insert(ctx, queries.New(tx), tenant, batch); err != nil {
					return err
				}
				return noteUses(ctx, tx, batch)
			})
			if err != nil {
				failures = append(failures, err)
				break
			}
		}
	}
	return errors.Join(failures...)
}

// insert locks the tenant's log until the commit, so that no reader sees a
// number before those below it.
func insert(ctx context.Context, q *queries.Queries, tenant id.Tenant, batch []Entry) error {
	last, err := q.Advance(ctx, queries.AdvanceParams{TenantID: tenant, Count: int64(len(batch))})
	if err != nil {
		return err
	}
	rows := make([]queries.InsertParams, len(batch))
	for i, e := range batch {
		rows[i] = queries.InsertParams{
			TenantID: tenant, Seq: last - int64(len(batch)-1-i), Subject: e.Subject, SandboxID: e.Sandbox, ID: e.ID, Time: e.Time,
			Kind: string(e.Kind), Host: e.Host, Port: int32(e.Port), Method: e.Method, Path: e.Path,
			Decision: string(e.Decision), ReportOnly: e.ReportOnly, Rule: e.Rule, Reason: e.Reason, Profile: e.Profile,
			Status: int32(e.Status), BytesSent: e.BytesSent, BytesReceived: e.BytesReceived,
			Secrets: e.Secrets, Pending: e.Pending, Dropped: e.Dropped,
		}
	}
	return q.Insert(ctx, rows).Close()
}

func noteUses(ctx context.Context, tx pgx.Tx, batch []Entry) error {
	type use struct {
		holder values.Holder
		name   string
	}
	latest := map[use]time.Time{}
	for _, e := range batch {
		for _, name := range e.Secrets {
			u := use{values.Holder{Tenant: e.Tenant, Subject: e.Subject, Template: e.Template, Sandbox: e.Sandbox}, name}
			if e.Time.After(latest[u]) {
				latest[u] = e.Time
			}
		}
	}
	for u, at := range latest {
		if err := values.NoteUse(ctx, tx, u.holder, u.name, at); err != nil {
			return err
		}
	}
	return nil
}

func (e Entry) cleaned() Entry {
	if e.ID == "" {
		e.ID = rand.Text() // it cannot be told from a repeat, but is not lost
	}
	e.ID, e.Kind, e.Method = clean(e.ID, maxWordBytes), clean(e.Kind, maxWordBytes), clean(e.Method, maxWordBytes)
	e.Decision = clean(e.Decision, maxWordBytes)
	e.Path, _, _ = strings.Cut(e.Path, "?")
	for _, text := range []*string{&e.Host, &e.Path, &e.Rule, &e.Reason, &e.Profile} {
		*text = clean(*text, spool.MaxTextBytes)
	}
	names := make([]string, min(len(e.Secrets), policy.MaxSecrets))
	for i := range names {
		names[i] = clean(e.Secrets[i], maxWordBytes)
	}
	e.Secrets = names
	e.Port, e.Status = min(max(e.Port, 0), math.MaxUint16), min(max(e.Status, 0), maxStatus)
	e.BytesSent, e.BytesReceived, e.Dropped = max(e.BytesSent, 0), max(e.BytesReceived, 0), max(e.Dropped, 0)
	if now := time.Now(); e.Time.After(now) || e.Time.Unix() <= 0 {
		e.Time = now
	}
	return e
}

// clean cuts text, and leaves only printable ASCII.
func clean[T ~string](text T, maxBytes int) T {
	return T(strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '_'
		}
		return r
	}, string(text[:min(len(text), maxBytes)])))
}
