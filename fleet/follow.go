package fleet

import (
	"context"
	"time"
)

// DefaultMoveGrace is for Config.MoveGrace.
const DefaultMoveGrace = time.Second

// awaitCalls gives the calls that were let into a sandbox before its move began a moment to end. Later ones wait for the move.
func (s *Service) awaitCalls(ctx context.Context, j job) {
	if j.op.params.Move && j.sandbox.State == Running {
		select {
		case <-ctx.Done():
		case <-time.After(s.moveGrace):
		}
	}
}

// OnItsWay reports whether the sandbox is suspended only until it runs on another node.
func (sb *Sandbox) OnItsWay() bool { return sb.resuming() && !sb.Schedule.ResumePaused }

// Moved reports whether a call may have broken because the guest goes on, with its memory, in another VM. Reach leads to that.
func (g Guest) Moved(ctx context.Context) bool { return g.moved != nil && g.moved(ctx) }

func (s *Service) movedSince(was *Sandbox) func(context.Context) bool {
	sandbox, seq, generation := was.ID, was.seq, was.Generation
	return func(ctx context.Context) bool {
		sb, err := decodeSandbox(s.system.GetSandbox(ctx, sandbox))
		return err == nil && sb.Generation == generation && sb.seq != seq && (sb.OnItsWay() || sb.State == Running)
	}
}
