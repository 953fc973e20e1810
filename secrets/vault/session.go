package vault

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/vault/api"
	"golang.org/x/sync/singleflight"
)

// loginPause is the least time between a failed login and the next, and between
// two that renewal asks for.
const loginPause = time.Second

// session keeps a live token in its client.
type session struct {
	config Config
	client *api.Client
	tokens chan *api.SecretAuth // the newest token, for keepAlive
	checks singleflight.Group

	mu       sync.Mutex  // held through a login
	door     *api.Client // for logins, which must not disturb client's token
	failure  error       // the last login's
	failedAt time.Time
}

// login gets a token and starts to use it.
func (s *session) login(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil && time.Since(s.failedAt) < loginPause {
		return s.failure
	}
	auth, err := s.authenticate(ctx)
	if s.failure, s.failedAt = err, time.Now(); err != nil {
		return err
	}
	s.client.SetToken(auth.ClientToken)
	select {
	case <-s.tokens:
	default:
	}
	s.tokens <- auth
	return nil
}

func (s *session) authenticate(ctx context.Context) (*api.SecretAuth, error) {
	c := s.config
	switch {
	case c.RoleID != "":
		secretID, err := credential(c.SecretID, c.SecretIDFile)
		if err != nil {
			return nil, err
		}
		return s.exchange(ctx, cmp.Or(c.AuthMount, "approle"), map[string]any{"role_id": c.RoleID, "secret_id": secretID})
	case c.KubernetesRole != "":
		jwt, err := credential("", c.KubernetesJWTFile)
		if err != nil {
			return nil, err
		}
		return s.exchange(ctx, cmp.Or(c.AuthMount, "kubernetes"), map[string]any{"role": c.KubernetesRole, "jwt": jwt})
	default:
		token, err := credential(c.Token, c.TokenFile)
		if err != nil {
			return nil, err
		}
		return s.describe(ctx, token)
	}
}

func (s *session) exchange(ctx context.Context, mount string, proof map[string]any) (*api.SecretAuth, error) {
	reply, err := s.door.Logical().WriteWithContext(ctx, "auth/"+mount+"/login", proof)
	if err != nil {
		return nil, err
	}
	if reply == nil || reply.Auth == nil || reply.Auth.ClientToken == "" {
		return nil, errors.New("the reply to the login holds no token")
	}
	return reply.Auth, nil
}

// describe asks how long a token that the operator gave will last.
func (s *session) describe(ctx context.Context, token string) (*api.SecretAuth, error) {
	s.door.SetToken(token)
	reply, err := s.door.Auth().Token().LookupSelfWithContext(ctx)
	if err != nil {
		return nil, err
	}
	ttl, ttlErr := reply.TokenTTL()
	renewable, renewableErr := reply.TokenIsRenewable()
	auth := &api.SecretAuth{ClientToken: token, Renewable: renewable, LeaseDuration: int(ttl.Seconds())}
	return auth, errors.Join(ttlErr, renewableErr)
}

// revive logs in again if Vault no longer knows the token, as after a
// revocation or an outage that outlasted it.
func (s *session) revive(ctx context.Context) error {
	done := s.checks.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.config.Timeout)
		defer cancel()
		if _, err := s.client.Auth().Token().LookupSelfWithContext(ctx); status(err) != http.StatusForbidden {
			return nil, err
		}
		return nil, s.login(ctx)
	})
	select {
	case result := <-done:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// keepAlive renews each token for as long as Vault allows and then logs in
// again, until ctx ends. After a failed login, the next call's revive tries again.
func (s *session) keepAlive(ctx context.Context) {
	var watcher *api.LifetimeWatcher
	var ending <-chan error
	var due <-chan time.Time
	stopWatching := func() {
		if watcher != nil {
			watcher.Stop()
		}
		watcher, ending, due = nil, nil, nil
	}
	defer stopWatching()
	var lastLogin time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case auth := <-s.tokens:
			stopWatching()
			if watcher = s.watch(auth); watcher != nil {
				ending = watcher.DoneCh()
			}
		case err := <-ending:
			if err != nil {
				slog.WarnContext(ctx, "could not renew the Vault token", "error", err)
			}
			due = time.After(loginPause - time.Since(lastLogin))
		case <-due:
			lastLogin = time.Now()
			if err := s.login(ctx); err != nil && ctx.Err() == nil {
				slog.WarnContext(ctx, "could not log in to Vault again", "error", err)
			}
		}
	}
}

// watch starts to renew a token. It returns nil for one that never expires.
func (s *session) watch(auth *api.SecretAuth) *api.LifetimeWatcher {
	if auth.LeaseDuration == 0 {
		return nil
	}
	watcher, _ := s.client.NewLifetimeWatcher(&api.LifetimeWatcherInput{Secret: &api.Secret{Auth: auth}}) // fails only on nil
	go watcher.Start()
	return watcher
}
