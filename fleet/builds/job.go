package builds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/builds/internal/queries"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
)

const (
	// MaxBuildTime bounds one attempt at a build.
	MaxBuildTime = time.Hour
	// ResumePeriod is how often Resume should run.
	ResumePeriod = 2 * time.Second
	// KeptBuilds is how many of a template's untagged builds are kept: so many that succeeded, and so many that did not.
	KeptBuilds = 100

	buildsEachServer = 64
	// lease is how long an attempt may be silent before another starts, and how often a queued build looks for its turn.
	lease       = 20 * time.Second
	renewPeriod = time.Second
	// A failure that is not the recipe's is followed by another attempt, after retryPause, up to maxFailures in all.
	// Attempts that are cut off, as servers are replaced, may bring that to maxAttempts.
	retryPause  = 5 * time.Second
	maxFailures = 3
	maxAttempts = 6
	endTimeout  = time.Minute

	wakeBatch   = 16
	resumeBatch = 256
	keepFailed  = 30 * 24 * time.Hour
	keepCache   = 14 * 24 * time.Hour
)

// job asks a server to look at a build. Any number of them are harmless.
type job struct {
	Tenant id.Tenant `json:"tenant"`
	Build  id.Build  `json:"build"`
}

// Kind implements jobs.Args.
func (job) Kind() string { return "build" }

// work makes an attempt, if it is the build's turn. The lease, not the queue, brings the next one.
func (s *Service) work(ctx context.Context, j job) error {
	var a *attempt
	err := s.transact(ctx, tenants.System(j.Tenant), func(t *txn) (err error) {
		a, err = t.claim(j.Build)
		return err
	})
	if a != nil && err == nil {
		a.carryOut(ctx)
	}
	return err
}

// claim returns nil unless the build is to run now.
func (t *txn) claim(build id.Build) (*attempt, error) {
	row, err := t.lockRow(build)
	b := row.Build
	switch {
	case fault.Is(err, fault.NotFound), b.EndedAt != nil, State(b.State) != Queued && row.Leased:
		return nil, nil
	case err != nil:
		return nil, err
	case State(b.State) == Waiting:
		return nil, t.end(b, failure(fault.New(fault.Conflict, "build_not_started", "the build got no recipe within %s", maxWaiting), 0))
	case b.Attempt >= maxAttempts:
		return nil, t.end(b, failure(fault.New(fault.Unavailable, "build_interrupted", "the build was cut off %d times", b.Attempt), 0))
	case State(b.State) == Queued:
		if turn, err := t.hasTurn(build); err != nil || !turn {
			return nil, err
		}
	}
	b.Attempt++
	return newAttempt(t.Service, b, row.Name), t.q.Claim(t.ctx, queries.ClaimParams{ID: build, LeaseSeconds: lease.Seconds()})
}

func (t *txn) hasTurn(build id.Build) (bool, error) {
	terms, err := quota.TermsOf(t.ctx, t.tx, t.caller.Tenant)
	if err != nil {
		return false, err
	}
	ahead, err := t.q.Ahead(t.ctx, build)
	return !ahead.Twin && ahead.Places < terms.Limits.Of(quota.Builds), err
}

// wakeQueued has the builds at the head of the tenant's queue look for their turn.
func (t *txn) wakeQueued() error {
	next, err := t.q.NextQueued(t.ctx, wakeBatch)
	for i := 0; i < len(next) && err == nil; i++ {
		err = t.jobs.Add(t.ctx, t.tx, job{Tenant: t.caller.Tenant, Build: next[i]})
	}
	return err
}

// ending is how a build ends, with its last lines.
type ending struct {
	state State
	fault *fault.Error
	step  int
	lines []Line
}

func failure(f *fault.Error, step int) ending {
	return ending{state: Failed, fault: f, step: step, lines: []Line{{Level: Error, Step: step, Text: f.Message}}}
}

// end is the one function that ends a build. The tenant's builds must be locked.
func (t *txn) end(b queries.Build, e ending) error {
	params, entry := queries.EndParams{ID: b.ID, State: string(e.state), FailedStep: int32(e.step)}, audit.Entry{Action: "build.end", Target: string(b.ID)}
	if e.fault != nil {
		params.Fault, entry.Outcome, entry.Code = encode(e.fault), audit.Failed, e.fault.Code
	}
	if e.state != Cancelled {
		t.entries = append(t.entries, entry)
	}
	if err := appendLines(t.ctx, t.q, b, e.lines); err != nil {
		return err
	}
	return errors.Join(t.q.End(t.ctx, params), t.q.ThinBuilds(t.ctx, queries.ThinBuildsParams{TemplateID: b.TemplateID, Keep: KeptBuilds}), t.wakeQueued())
}

// succeed moves the build's tags to it, but none back from a build that was asked for later.
func (t *txn) succeed(b queries.Build, name string, r result) error {
	later, err := t.q.TagsOfLaterBuilds(t.ctx, queries.TagsOfLaterBuildsParams{TemplateID: b.TemplateID, CreatedAt: b.CreatedAt})
	if err != nil {
		return err
	}
	var moved []string
	done := ending{state: Succeeded}
	for _, tag := range b.Tags {
		text := fmt.Sprintf("%s:%s stays on a build that was asked for later", name, tag)
		if !slices.Contains(later, tag) {
			moved, text = append(moved, tag), fmt.Sprintf("%s:%s is ready", name, tag)
		}
		done.lines = append(done.lines, Line{Level: Info, Text: text})
	}
	return errors.Join(
		t.q.SetResult(t.ctx, queries.SetResultParams{
			ID: b.ID, Config: encode(r.config), Vcpus: int32(r.size.VCPUs), MemoryMib: int32(r.size.MemoryMiB), DiskMib: int32(r.size.DiskMiB),
		}),
		t.q.MoveTags(t.ctx, queries.MoveTagsParams{Template: b.TemplateID, Build: string(b.ID), Tags: moved}),
		t.end(b, done))
}

// Resume adds a job for each build whose lease is over.
func (s *Service) Resume(ctx context.Context) error {
	overdue, err := s.system.Overdue(ctx, queries.OverdueParams{Batch: resumeBatch, LeaseSeconds: lease.Seconds()})
	if err != nil || len(overdue) == 0 {
		return err
	}
	return s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		for _, b := range overdue {
			if err := s.jobs.Add(ctx, tx, job{Tenant: b.TenantID, Build: b.ID}); err != nil {
				return err
			}
		}
		return nil
	})
}

// Prune lets go of old failed builds, cached steps and uploads, and of names that have no build.
func (s *Service) Prune(ctx context.Context) error {
	q := s.system
	return errors.Join(q.PruneFailed(ctx, keepFailed.Seconds()), q.PruneCache(ctx, keepCache.Seconds()), q.PruneTemplates(ctx), evictUploads(ctx, q))
}
