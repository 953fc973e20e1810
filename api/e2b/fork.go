package e2b

import (
	"cmp"
	"net/http"
	"time"

	"paddock/fleet"
	"paddock/fleet/previews"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

type forkResult struct {
	Sandbox *connection `json:"sandbox,omitzero"`
	Error   *failure    `json:"error,omitzero"`
}

func (f *front) fork(c *call) (reply, error) {
	request, err := decode[struct {
		Timeout *seconds `json:"timeout"`
		Count   *int     `json:"count"`
	}](c)
	key, keyErr := c.key()
	if err := cmp.Or(err, keyErr); err != nil {
		return reply{}, err
	}
	parent, err := f.liveSandbox(c)
	if err != nil {
		return reply{}, err
	}
	if parent.Schedule.DiskOnly {
		return reply{}, fault.New(fault.Conflict, "sandbox_suspended", "the sandbox was paused without its memory; connect to it first")
	}
	ports, err := f.Previews.List(c.ctx, c.caller, parent.ID)
	if err != nil {
		return reply{}, err
	}
	op, err := f.Fleet.Fork(c.ctx, c.caller, key, parent.ID, or(request.Count, 1))
	if err != nil {
		return reply{}, err
	}
	defer c.detach()()
	outcome, err := f.await(c, op)
	if err != nil {
		return reply{}, err
	}
	return answer(http.StatusCreated, convertAll(outcome.Sandboxes, func(child id.Sandbox) forkResult {
		done, err := f.isSetUp(c, op, child)
		if err == nil && !done {
			err = f.setUpChild(c, parent.ID, child, or(request.Timeout, defaultTimeout).duration(), ports)
		}
		if err != nil {
			if !op.Replayed {
				err = f.discard(c, child, err)
			}
			return forkResult{Error: new(describe(fault.From(err)))}
		}
		return forkResult{Sandbox: new(f.connection(c, child, parent.Template, parent.Size))}
	}))
}

// setUpChild gives a child what it does not inherit natively: a deadline of its own, and its parent's settings for traffic.
func (f *front) setUpChild(c *call, parent, child id.Sandbox, timeout time.Duration, ports previews.Listing) error {
	if _, err := f.Fleet.Update(c.ctx, c.caller, child, fleet.Change{Remaining: &timeout}); err != nil {
		return err
	}
	shown, err := f.loadShown(c, parent)
	if err == nil && !shown.IsZero() {
		err = f.saveShown(c, child, shown)
	}
	if err != nil || ports.Traffic == previews.TrafficUnset {
		return err
	}
	var private []uint16
	for _, preview := range ports.Previews {
		if !preview.Public || preview.ExpiresAt != nil {
			private = append(private, preview.Port)
		}
	}
	return f.Previews.SetTraffic(c.ctx, c.caller, child, ports.Traffic == previews.TrafficPublic, ports.HostMask, private...)
}
