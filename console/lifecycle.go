package console

import (
	"context"
	"time"

	"paddock/fleet"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
	"paddock/tenants/members"
	"paddock/web"
)

// operationPatience is how long a form waits for its operation, which then goes on without it.
const operationPatience = 20 * time.Second

func (s *server) lifecycleRoutes() {
	for path, handle := range map[string]handler{
		"/pause": s.pause, "/suspend": s.suspend, "/wake": s.wake, "/delete": s.deleteSandbox, "/deadline": s.moveDeadline,
	} {
		s.team("POST /sandboxes/{sandbox}"+path, members.Developer, handle).orShow(s.showSandbox)
	}
	for path, handle := range map[string]handler{"/fork": s.fork, "/checkpoints": s.takeCheckpoint, "/rollback": s.rollBack} {
		s.team("POST /sandboxes/{sandbox}"+path, members.Developer, handle).orShow(s.showTree)
	}
}

// await takes the results of a lifecycle call, waits a while, and returns the operation's own failure too.
func (s *server) await(v *visit, op fleet.Operation, err error) (fleet.Operation, error) {
	if err != nil {
		return op, err
	}
	ctx, cancel := context.WithTimeout(v.ctx, operationPatience)
	defer cancel()
	if op = s.Fleet.Await(ctx, op); op.EndedAt != nil && op.Outcome != nil && op.Outcome.Fault != nil {
		return op, new(*op.Outcome.Fault)
	}
	return op, nil
}

// finish returns the end of a form that began an operation: it waits, and goes on to a page with the news.
func (s *server) finish(v *visit, page, news string) func(fleet.Operation, error) error {
	return func(op fleet.Operation, err error) error {
		if op, err = s.await(v, op, err); err != nil {
			return err
		}
		if op.EndedAt == nil {
			news = "The " + string(op.Kind) + " has begun, and will show here when it is done."
		}
		return v.done(page, news)
	}
}

// sameTab is the tab that a form was sent from.
func (v *visit) sameTab() string { return v.tabPath(web.Tab(v.value("tab"))) }

func (s *server) pause(v *visit) error {
	return s.finish(v, v.sameTab(), "The sandbox is paused.")(s.Fleet.Pause(v.ctx, v.caller, idempotency.Key{}, v.sandbox()))
}

func (s *server) suspend(v *visit) error {
	return s.finish(v, v.sameTab(), "The sandbox is suspended.")(s.Fleet.Suspend(v.ctx, v.caller, idempotency.Key{}, v.sandbox()))
}

func (s *server) wake(v *visit) error {
	return s.finish(v, v.sameTab(), "The sandbox is running.")(s.Fleet.Wake(v.ctx, v.caller, idempotency.Key{}, v.sandbox(), false))
}

func (s *server) deleteSandbox(v *visit) error {
	return s.finish(v, v.path("/sandboxes"), "The sandbox is deleted.")(s.Fleet.Delete(v.ctx, v.caller, v.sandbox()))
}

func (s *server) fork(v *visit) error {
	count, err := v.number("count")
	if err != nil {
		return err
	}
	news := web.Plural(count, "fork is", "forks are") + " running."
	return s.finish(v, v.tabPath(web.TabTree), news)(s.Fleet.Fork(v.ctx, v.caller, idempotency.Key{}, v.sandbox(), count))
}

func (s *server) takeCheckpoint(v *visit) error {
	return s.finish(v, v.tabPath(web.TabTree), "The checkpoint is stored.")(s.Fleet.TakeCheckpoint(v.ctx, v.caller, idempotency.Key{}, v.sandbox(), v.text("name")))
}

func (s *server) rollBack(v *visit) error {
	checkpoint := id.Checkpoint(v.value("checkpoint"))
	return s.finish(v, v.tabPath(web.TabTree), "The sandbox is rolled back.")(s.Fleet.Rollback(v.ctx, v.caller, idempotency.Key{}, v.sandbox(), checkpoint, false))
}

func (s *server) moveDeadline(v *visit) error {
	timeout, err := v.span("timeout")
	if err != nil {
		return err
	}
	if timeout == nil {
		return fault.Invalidf("choose how long the sandbox should go on")
	}
	if _, err := s.Fleet.Update(v.ctx, v.caller, v.sandbox(), fleet.Change{Timing: fleet.TimingChange{Timeout: timeout}}); err != nil {
		return err
	}
	return v.done(v.tabPath(web.TabOverview), "The deadline is moved.")
}
