package code

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"time"

	"paddock/fleet/access"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/vm/guestpb"
)

const (
	// contextTimeout allows for the start of a kernel that must import its libraries afresh.
	contextTimeout   = 4 * time.Minute
	maxLanguageBytes = 40
)

// A Context holds the state that cells share. Each language has one from the start, whose ID is the language's name.
type Context struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

var contextID = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

func checkContext(name string) error {
	if !contextID.MatchString(name) {
		return fault.Missing("context")
	}
	return nil
}

// ask makes one request with a short reply.
func ask[T any](ctx context.Context, s *Service, call access.Call, method, path string, body []byte) (T, error) {
	return access.Do(ctx, s.access, call, func(ctx context.Context) (result T, err error) {
		ctx, cancel := context.WithTimeout(ctx, contextTimeout)
		defer cancel()
		reply, err := s.send(ctx, call.Target, method, path, body)
		if err != nil {
			return result, err
		}
		defer reply.Close()
		err = decode(reply, &result)
		return result, err
	})
}

// CreateContext starts a kernel. The defaults are Python and the user's home.
func (s *Service) CreateContext(ctx context.Context, target access.Target, language, cwd string) (Context, error) {
	body, err := json.Marshal(Context{Language: language, Cwd: cwd})
	invalid := cmp.Or(tenants.CheckText("language", language, maxLanguageBytes), tenants.CheckText("cwd", cwd, guestpb.MaxPathBytes), err)
	return ask[Context](ctx, s, access.Call{Target: target, Action: "code_context.create", Audited: true, Invalid: invalid}, http.MethodPost, "/contexts", body)
}

// Contexts lists a sandbox's contexts, oldest first.
func (s *Service) Contexts(ctx context.Context, target access.Target) ([]Context, error) {
	return ask[[]Context](ctx, s, access.Call{Target: target, Action: "code_context.list"}, http.MethodGet, "/contexts", nil)
}

// DeleteContext ends a context and its cell. A language's own context only loses its state.
func (s *Service) DeleteContext(ctx context.Context, target access.Target, name string) error {
	return s.change(ctx, target, name, "delete", http.MethodDelete, "")
}

// RestartContext ends a context's cell, and gives it a new kernel.
func (s *Service) RestartContext(ctx context.Context, target access.Target, name string) error {
	return s.change(ctx, target, name, "restart", http.MethodPost, "/restart")
}

// InterruptContext has the context's running cell stop, if there is one. It does not wait for that.
func (s *Service) InterruptContext(ctx context.Context, target access.Target, name string) error {
	return s.change(ctx, target, name, "interrupt", http.MethodPost, "/interrupt")
}

func (s *Service) change(ctx context.Context, target access.Target, name, verb, method, suffix string) error {
	call := access.Call{Target: target, Action: "code_context." + verb, Audited: true, Invalid: checkContext(name)}
	_, err := ask[struct{}](ctx, s, call, method, "/contexts/"+name+suffix, nil)
	return err
}
