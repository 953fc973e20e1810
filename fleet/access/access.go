// Package access runs processes and moves files in sandboxes, through their
// agents. Every call but Metrics needs the scope sandboxes:exec. What an agent answers is
// untrusted: it is bounded in size and time, and only ever passed on as data.
package access

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"paddock/fleet"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// callTimeout bounds a call that is not a stream. Removing a large folder is the slowest.
const callTimeout = 2 * time.Minute

// Sandboxes is the part of fleet.Service that finds an agent.
type Sandboxes interface {
	Reach(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox, action string) (fleet.Guest, error)
	Peek(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (*guestclient.Client, error)
	Sandbox(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (fleet.Sandbox, error)
}

// Service reaches into sandboxes.
type Service struct {
	db    *db.DB
	audit *audit.Log
	fleet Sandboxes

	draining context.Context
	drain    context.CancelFunc
}

// New returns the service.
func New(database *db.DB, log *audit.Log, sandboxes Sandboxes) *Service {
	s := &Service{db: database, audit: log, fleet: sandboxes}
	s.draining, s.drain = context.WithCancel(context.Background())
	return s
}

// EndStreams ends, for good, the streams that are to end on a drain.
func (s *Service) EndStreams() { s.drain() }

// Target says who asks, about which sandbox. Key is for the calls that change something.
type Target struct {
	Caller  tenants.Caller
	Sandbox id.Sandbox
	Key     idempotency.Key
}

// visit describes one call into a sandbox.
type visit struct {
	Target
	action string
	// audited is for changes, and for the start of a command or a download.
	// Refusals are audited regardless.
	audited bool
	// invalid is what is wrong with the request itself, if anything.
	invalid error
	// repeatable says that the agent acts once for each ref, however often it is asked.
	repeatable bool
	// reached, if not nil, is set to the guest that answers.
	reached *fleet.Guest
}

// harmless are the actions of which two do no more than one.
var harmless = []string{"process.list", "process.read", "process.resize", "file.stat", "file.list", "file.download"}

// broken reports whether a call got no answer from the agent.
func broken(err error) bool {
	_, failed := errors.AsType[*connect.Error](err)
	return failed && guestpb.CauseOf(err) == guestpb.Cause_CAUSE_UNSPECIFIED || errors.Is(err, io.ErrUnexpectedEOF)
}

// enter checks a visit and runs fn with the sandbox's agent. It serves streams,
// whose time fn bounds; call serves the rest.
func enter[T any](ctx context.Context, s *Service, v visit, fn func(ctx context.Context, agent *guestclient.Client, ref string) (T, error)) (result T, err error) {
	if err := s.audit.Require(ctx, v.Caller, tenants.SandboxesExec, v.action, string(v.Sandbox)); err != nil {
		return result, err
	}
	if err = v.invalid; err == nil {
		result, err = once(ctx, s, v, func(ref string) (result T, subject string, err error) {
			audited := ""
			if v.audited {
				audited = v.action
			}
			guest, err := s.fleet.Reach(ctx, v.Caller, v.Sandbox, audited)
			if err != nil {
				return result, "", err
			}
			ctx := ctx
			if !v.Key.IsZero() { // a repeat will want the outcome
				ctx = context.WithoutCancel(ctx)
			}
			result, err = fn(ctx, guest.Agent, ref)
			for broken(err) && (v.repeatable || slices.Contains(harmless, v.action)) && guest.Moved(ctx) {
				next, reachErr := s.fleet.Reach(ctx, v.Caller, v.Sandbox, "")
				if reachErr != nil {
					break
				}
				guest = next
				result, err = fn(ctx, guest.Agent, ref)
			}
			if v.reached != nil {
				*v.reached = guest
			}
			return result, guest.Subject, s.explain(ctx, v.Target, err)
		})
	}
	if err != nil {
		err = s.audit.Refused(ctx, v.Caller, v.action, string(v.Sandbox), err)
	}
	return result, err
}

// call is enter for one request to the agent.
func call[Request, Reply any](ctx context.Context, s *Service, v visit, request *Request,
	method func(guestpb.GuestClient, context.Context, *Request) (*Reply, error),
) (*Reply, error) {
	return enter(ctx, s, v, func(ctx context.Context, agent *guestclient.Client, _ string) (*Reply, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return method(agent, ctx, request)
	})
}

// explain turns the error of a call to an agent into a fault.
func (s *Service) explain(ctx context.Context, target Target, err error) error {
	if err == nil {
		return nil
	}
	if f, ok := errors.AsType[*fault.Error](err); ok {
		return f
	}
	answer, _ := errors.AsType[*connect.Error](err)
	if cause := guestpb.CauseOf(err); cause != guestpb.Cause_CAUSE_UNSPECIFIED {
		code := strings.ToLower(strings.TrimPrefix(cause.String(), "CAUSE_"))
		return fault.New(kindOf(cause, answer.Code()), code, "%s", answer.Message())
	}
	if answer != nil && answer.Code() == connect.CodeUnimplemented {
		return errOldAgent()
	}
	if sb, readErr := s.fleet.Sandbox(ctx, tenants.System(target.Caller.Tenant), target.Sandbox); readErr == nil && sb.State != fleet.Running {
		f := fault.New(fault.Conflict, "sandbox_"+string(sb.State), "the sandbox became %s during the call", sb.State)
		if sb.OnItsWay() {
			f = fault.New(fault.Unavailable, "sandbox_moving", "the sandbox left its node during the call")
		}
		return f.Because(errors.Join(errInterrupted, err))
	}
	return fault.New(fault.Guest, "guest_unreachable", "the connection to the sandbox broke, or its agent did not answer").Because(errors.Join(errInterrupted, err)).Retry()
}

func errOldAgent() error {
	return fault.New(fault.Conflict, "agent_too_old", "this sandbox was started by an older Paddock, and its agent cannot do this; create a new sandbox")
}

// errInterrupted marks a failure after which nobody knows whether the guest acted.
var errInterrupted = errors.New("the call was interrupted")

func kindOf(cause guestpb.Cause, code connect.Code) fault.Kind {
	switch {
	case cause == guestpb.Cause_CAUSE_DISK_FULL:
		return fault.NoSpace
	case code == connect.CodeInvalidArgument:
		return fault.Invalid
	case code == connect.CodeNotFound:
		return fault.NotFound
	case code == connect.CodePermissionDenied:
		return fault.Forbidden
	case code == connect.CodeResourceExhausted:
		return fault.Limited
	default:
		return fault.Conflict
	}
}
