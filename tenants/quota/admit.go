package quota

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota/internal/queries"
)

// The codes of a refusal for a limit, and for a limit on a rate.
const (
	CodeExceeded = "quota_exceeded"
	CodeRate     = "rate_limited"
)

const (
	// roomWait is the wait to suggest until a sandbox may have ended.
	roomWait = 5 * time.Second
	askMore  = "ask for a larger plan"
)

// Demand is some sandboxes of one size that are about to get room on a node.
type Demand struct {
	Count                     int
	VCPUs, MemoryMiB, DiskMiB int
	New                       bool // they are created or forked, not woken
}

// Admit refuses a demand that the tenant's terms do not allow. It locks the tenant's
// quota until tx ends, and saving the sandboxes in tx is what counts them. After
// a refusal, roll back. A refusal that no wait can help is not Retryable.
func Admit(ctx context.Context, tx pgx.Tx, tenant id.Tenant, d Demand) (Terms, error) {
	count, creates := int64(d.Count), int64(0)
	if d.New {
		creates = count
	}
	row, err := queries.New(tx).Admit(ctx, queries.AdmitParams{TenantID: tenant, Creates: creates})
	terms, err := newTerms(queries.GetRow(row), err)
	if err != nil {
		return terms, err
	}
	err = cmp.Or(
		terms.Holds.Refusal(),
		terms.CheckSize(d.VCPUs, d.MemoryMiB, d.DiskMiB),
		terms.checkRoom(Sandboxes, row.Sandboxes, count),
		terms.checkRoom(VCPUs, row.Vcpus, count*int64(d.VCPUs)),
		terms.checkRoom(MemoryMiB, row.MemoryMib, count*int64(d.MemoryMiB)))
	if err != nil || !d.New {
		return terms, err
	}
	if row.Creates > terms.Limits.Of(CreatesPerMinute) {
		return terms, terms.tooFast(CreatesPerMinute, row.Creates-creates, creates, row.CreatesSince.Add(time.Minute).Sub(row.Now))
	}
	// A suspend is never refused, so this is what bounds suspended sandboxes.
	// The exact sum is slow, and waits until the last metered one is too much.
	if row.StoredBytes >= terms.Limits.Of(StoredBytes) {
		err = terms.checkStored(ctx, tx, tenant)
	}
	return terms, err
}

// AdmitStorage refuses a checkpoint or a build if the tenant is on hold, or has
// reached its stored bytes. It locks nothing: what is being stored has no size
// yet, so a tenant can pass the limit by that much.
func AdmitStorage(ctx context.Context, conn Conn, tenant id.Tenant) (Terms, error) {
	terms, err := TermsOf(ctx, conn, tenant)
	if err = cmp.Or(err, terms.Holds.Refusal()); err != nil || terms.Limits.Of(StoredBytes) == Unlimited {
		return terms, err
	}
	return terms, terms.checkStored(ctx, conn, tenant)
}

// Lock returns a tenant's terms, and keeps every other Lock, Admit and Hold
// waiting until tx ends. Take it before a node's row and the audit log.
func Lock(ctx context.Context, tx pgx.Tx, tenant id.Tenant) (Terms, error) {
	row, err := queries.New(tx).Admit(ctx, queries.AdmitParams{TenantID: tenant})
	return newTerms(queries.GetRow(row), err)
}

// CheckSize refuses a sandbox that is larger than the terms allow.
func (t Terms) CheckSize(vcpus, memoryMiB, diskMiB int) error {
	check := func(limit Limit, asked int) error {
		if int64(asked) <= t.Limits.Of(limit) {
			return nil
		}
		return t.final(limit, "this asks for %d; choose a smaller size, or "+askMore, int64(asked))
	}
	return cmp.Or(check(SandboxVCPUs, vcpus), check(SandboxMemoryMiB, memoryMiB), check(SandboxDiskMiB, diskMiB))
}

// CheckBuilds refuses a build that would queue for ever.
func (t Terms) CheckBuilds() error {
	if t.Limits.Of(Builds) == 0 {
		return t.final(Builds, "no build can run; "+askMore)
	}
	return nil
}

func (t Terms) checkRoom(limit Limit, used, more int64) error {
	const state = "%d are in use and this needs %d more; "
	switch {
	case more > t.Limits.Of(limit):
		return t.final(limit, state+"ask for less at once, or "+askMore, used, more)
	case used+more > t.Limits.Of(limit):
		return t.refuse(CodeExceeded, limit, state+"delete or suspend a sandbox, or "+askMore, used, more).RetryAfter(roomWait)
	}
	return nil
}

func (t Terms) checkStored(ctx context.Context, conn Conn, tenant id.Tenant) error {
	stored, err := queries.New(conn).StoredBytes(ctx, string(tenant))
	if err != nil || stored < t.Limits.Of(StoredBytes) {
		return err
	}
	return t.final(StoredBytes, "%d are in use; delete checkpoints, templates or suspended sandboxes, or "+askMore, stored)
}

func (t Terms) tooFast(limit Limit, used, more int64, wait time.Duration) *fault.Error {
	if more > t.Limits.Of(limit) {
		return t.final(limit, "this needs %d at once; "+askMore, more)
	}
	return t.refuse(CodeRate, limit, "%d were made in this minute; wait for the next, or "+askMore, used).RetryAfter(wait)
}

// final is a refusal that no wait can help.
func (t Terms) final(limit Limit, format string, numbers ...int64) *fault.Error {
	refusal := t.refuse(CodeExceeded, limit, format, numbers...)
	refusal.Retryable = false
	return refusal
}

func (t Terms) refuse(code string, limit Limit, format string, numbers ...int64) *fault.Error {
	args := []any{limit, t.Limits.Of(limit), t.Plan.Name}
	for _, number := range numbers {
		args = append(args, number)
	}
	return fault.New(fault.Limited, code, "your limit %s is %d (plan %s): "+format, args...)
}
