package code

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"paddock/fleet"
	"paddock/fleet/access"
	"paddock/tenants"
)

const (
	maxCodeBytes   = 1 << 20
	defaultTimeout = 5 * time.Minute
	// stopSlack is how long past a cell's timeout its interpreter has to stop it and say so.
	stopSlack = 2 * time.Minute
)

// A Cell is code to run. With no Context it runs in its language's own, and with no Language either in Python's.
type Cell struct {
	Code, Language, Context string
	// Env is set for this cell alone.
	Env map[string]string
	// Timeout includes the wait for the context's earlier cells.
	Timeout time.Duration
}

func (c Cell) check() error {
	err := cmp.Or(tenants.CheckText("code", c.Code, maxCodeBytes), tenants.CheckText("language", c.Language, maxLanguageBytes), fleet.CheckEnv(c.Env))
	if err == nil && c.Context != "" {
		return checkContext(c.Context)
	}
	return err
}

// Run runs a cell to its end. A cell that fails or times out is not an error: see the Output.
// A caller that hangs up interrupts the cell, unless the call has an idempotency key.
func (s *Service) Run(ctx context.Context, target access.Target, cell Cell) (Output, error) {
	timeout := cmp.Or(cell.Timeout, defaultTimeout)
	body, err := json.Marshal(struct {
		Code     string            `json:"code"`
		Language string            `json:"language"`
		Context  string            `json:"context_id"`
		Env      map[string]string `json:"env_vars"`
		Timeout  float64           `json:"timeout_seconds"`
	}{cell.Code, cell.Language, cell.Context, cell.Env, timeout.Seconds()})
	call := access.Call{Target: target, Action: "code.run", Audited: true, Invalid: cmp.Or(cell.check(), err)}
	return access.Do(ctx, s.access, call, func(ctx context.Context) (Output, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout+stopSlack)
		defer cancel()
		events, err := s.send(ctx, target, http.MethodPost, "/execute", body)
		if err != nil {
			return Output{}, err
		}
		defer events.Close()
		return readOutput(events)
	})
}
