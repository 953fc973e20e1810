// Package jobs runs durable background work on River. A job is added in the
// transaction that needs it, and runs at least once, on any server.
package jobs

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"paddock/tenants/db"
	"paddock/tenants/id"
)

const stopWait = 5 * time.Second

// Args is what a job is told. Its JSON is stored, so its names never change, and it holds no secret
// in the clear. To be added in a tenant's transaction it needs that tenant's ID as "tenant".
type Args interface {
	// Kind names the job, and its queue, in lower case with underscores.
	Kind() string
}

// Limits bound one kind of job.
type Limits struct {
	AtOnce int // on each server
	// Timeout bounds one attempt. One that was cut off by a crash is repeated a minute after the longest
	// Timeout of any kind, so work that must resume sooner adds a new job when it finds its own lease expired.
	Timeout  time.Duration
	Attempts int // with waits that grow as the fourth power, in seconds
}

// Queue holds the kinds of job. Call Handle for each, then Start.
type Queue struct {
	db       *db.DB
	config   *river.Config
	attempts map[string]int
	adder    *river.Client[pgx.Tx]
	runner   *river.Client[pgx.Tx]
}

// New returns a queue to which jobs can be added at once.
func New(database *db.DB, log *slog.Logger) (*Queue, error) {
	log = slog.New(warningsOnly{log.Handler()})
	adder, err := river.NewClient(riverpgxv5.New(database.JobPool()), &river.Config{Logger: log, FetchCooldown: time.Millisecond}) // within that, a second job wakes nobody
	return &Queue{db: database, adder: adder, attempts: map[string]int{}, config: &river.Config{
		Logger: log, Workers: river.NewWorkers(), Queues: map[string]river.QueueConfig{},
		FetchCooldown: 10 * time.Millisecond, FetchPollInterval: 2 * time.Second,
		ReindexerSchedule: river.NeverSchedule(), // the system role owns no index
	}}, err
}

// Handle says how jobs with the arguments A are done. An error has the job tried again.
func Handle[A Args](q *Queue, limits Limits, work func(context.Context, A) error) {
	var args A
	q.config.Queues[args.Kind()] = river.QueueConfig{MaxWorkers: limits.AtOnce}
	q.config.RescueStuckJobsAfter = max(q.config.RescueStuckJobsAfter, limits.Timeout+time.Minute)
	q.attempts[args.Kind()] = limits.Attempts
	river.AddWorker(q.config.Workers, &worker[A]{timeout: limits.Timeout, work: work})
}

// Later is the error with which a job asks to run again after a wait, at no cost in attempts.
func Later(wait time.Duration) error { return river.JobSnooze(wait) }

type worker[A Args] struct {
	river.WorkerDefaults[A]
	timeout time.Duration
	work    func(context.Context, A) error
}

func (w *worker[A]) Timeout(*river.Job[A]) time.Duration { return w.timeout }

func (w *worker[A]) Work(ctx context.Context, job *river.Job[A]) error { return w.work(ctx, job.Args) }

// Add has a job run once tx commits.
func (q *Queue) Add(ctx context.Context, tx pgx.Tx, args Args) error {
	_, err := q.adder.InsertTx(ctx, tx, args, &river.InsertOpts{Queue: args.Kind(), MaxAttempts: q.attempts[args.Kind()]})
	return err
}

// DropTenant deletes a tenant's jobs, past and waiting.
func DropTenant(ctx context.Context, tx pgx.Tx, tenant id.Tenant) error {
	_, err := tx.Exec(ctx, `DELETE FROM river_job WHERE args ->> 'tenant' = $1`, tenant)
	return err
}

// Start begins to run jobs. ctx bounds only the start.
func (q *Queue) Start(ctx context.Context) (err error) {
	if len(q.config.Queues) == 0 {
		return nil
	}
	if q.runner, err = river.NewClient(riverpgxv5.New(q.db.JobPool()), q.config); err != nil {
		return err
	}
	return q.runner.Start(context.WithoutCancel(ctx))
}

// Close interrupts the running jobs, which are tried again later.
func (q *Queue) Close() error {
	if q.runner == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopWait)
	defer cancel()
	return q.runner.StopAndCancel(ctx)
}

// warningsOnly keeps River's routine reports out of the log.
type warningsOnly struct{ slog.Handler }

func (w warningsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}
