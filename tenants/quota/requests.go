package quota

import (
	"context"
	"sync"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota/internal/queries"
)

const (
	// leaseShare is how many leases make a minute's requests. What is left of one
	// on another server is all that a tenant can be short of its limit.
	leaseShare = 100
	// termsAge is how soon a change of the limit takes effect.
	termsAge = 2 * time.Second
)

// lease is the requests that this server may admit for a tenant without the database.
type lease struct {
	mu      sync.Mutex
	terms   Terms
	termsAt time.Time
	left    int64
	spent   bool      // the minute has no more to lease
	end     time.Time // of the minute
}

// AdmitRequest counts a request against its tenant's rate. Every front calls it
// once it knows the caller. Only the first refusal after each lease is audited.
// A tenant that floods this server waits here, whatever its limit.
func (s *Service) AdmitRequest(ctx context.Context, caller tenants.Caller) error {
	if err := s.db.Pace(ctx, caller.Tenant); err != nil {
		return err
	}
	entry, known := s.leases.Load(caller.Tenant)
	if !known {
		entry, _ = s.leases.LoadOrStore(caller.Tenant, &lease{})
	}
	first, err := entry.(*lease).take(ctx, s.db.System(), caller.Tenant)
	if first {
		return s.audit.Refused(ctx, caller, "request.admit", "", err)
	}
	return err
}

// take reports, with a refusal, whether the database has just given it.
func (l *lease) take(ctx context.Context, conn Conn, tenant id.Tenant) (first bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.termsAt) > termsAge {
		terms, err := TermsOf(ctx, conn, tenant)
		if err != nil {
			return false, err
		}
		if terms.Limits.Of(RequestsPerMinute) != l.terms.Limits.Of(RequestsPerMinute) {
			l.left, l.spent = 0, false
		}
		l.terms, l.termsAt = terms, time.Now()
	}
	limit := l.terms.Limits.Of(RequestsPerMinute)
	if limit == Unlimited {
		return false, nil
	}
	if !time.Now().Before(l.end) {
		l.left, l.spent = 0, false
	}
	if first = l.left == 0 && !l.spent; first {
		if err := l.renew(ctx, conn, tenant, limit); err != nil {
			return false, err
		}
	}
	if l.spent {
		return first, l.refusal(limit)
	}
	l.left--
	return false, nil
}

func (l *lease) renew(ctx context.Context, conn Conn, tenant id.Tenant, limit int64) error {
	row, err := queries.New(conn).LeaseRequests(ctx, queries.LeaseRequestsParams{TenantID: tenant, Batch: max(1, limit/leaseShare), Most: limit})
	if err == nil {
		l.left, l.spent, l.end = row.Granted, row.Granted == 0, time.Now().Add(row.Since.Add(time.Minute).Sub(row.Now))
	}
	return err
}

func (l *lease) refusal(limit int64) *fault.Error {
	return l.terms.tooFast(RequestsPerMinute, limit, 1, time.Until(l.end))
}
