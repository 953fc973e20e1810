// Package vault is the secrets.Store for production: values are in HashiCorp
// Vault's KV v2 engine, and its transit engine wraps the Keyring's keys.
//
// A call that fails because of Vault returns a retryable Unavailable fault.
package vault

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/hashicorp/vault/api"

	"paddock/secrets"
	"paddock/tenants/fault"
)

// format is the version of an entry, which is {"format": 1, "value": base64}.
const format = 1

// Store is a connection to Vault. It is safe for concurrent use.
type Store struct {
	config    Config
	transport *http.Transport
	session   *session
	stop      context.CancelFunc
	renewal   sync.WaitGroup
}

var (
	_ secrets.Store   = (*Store)(nil)
	_ secrets.Wrapper = (*Store)(nil)
)

// Open logs in and tries out the mounts and permissions. An Unavailable fault
// means that Vault is sealed or down; any other error names what to change.
func Open(ctx context.Context, config Config) (*Store, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	transport, err := config.transport()
	if err != nil {
		return nil, err
	}
	client, err := config.client(transport)
	if err != nil {
		return nil, err
	}
	door, err := config.client(transport)
	if err != nil {
		return nil, err
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Store{
		config: config, transport: transport, stop: stop,
		session: &session{config: config, client: client, door: door, tokens: make(chan *api.SecretAuth, 1)},
	}
	s.renewal.Go(func() { s.session.keepAlive(background) })
	if err := s.check(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close stops renewing the token, which then runs out.
func (s *Store) Close() {
	s.stop()
	s.renewal.Wait()
	s.transport.CloseIdleConnections()
}

// Get implements secrets.Store.
func (s *Store) Get(ctx context.Context, path secrets.Path) ([]byte, error) {
	if err := path.Check(); err != nil {
		return nil, err
	}
	var reply struct {
		Errors []string
		Data   *struct {
			Data *struct {
				Format int
				Value  []byte
			}
		}
	}
	// The library's own reading takes a missing mount for a missing value.
	err := s.call(ctx, func(ctx context.Context, vault *api.Logical) error {
		raw, err := vault.ReadRawWithContext(ctx, s.kv("data", path))
		if raw != nil {
			defer raw.Body.Close()
		}
		if err != nil && status(err) != http.StatusNotFound {
			return err
		}
		if unread := json.NewDecoder(raw.Body).Decode(&reply); unread != nil || len(reply.Errors) > 0 {
			return errors.Join(err, unread)
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case reply.Data == nil:
		return nil, secrets.ErrNotFound
	case reply.Data.Data == nil:
		return nil, fmt.Errorf("%s was deleted in Vault, and not by Paddock: bring it back with `vault kv undelete`", s.kv("data", path))
	case reply.Data.Data.Format != format:
		return nil, fmt.Errorf("%s in Vault was changed by hand, or written by a newer Paddock", s.kv("data", path))
	}
	return reply.Data.Data.Value, nil
}

// Create implements secrets.Store.
func (s *Store) Create(ctx context.Context, path secrets.Path, value []byte) error {
	_, err := s.write(ctx, path, value, map[string]any{"cas": 0})
	if says(err, "check-and-set parameter did not match") {
		return secrets.ErrExists
	}
	// Where the policy allows no update, this is how Vault says that the value exists.
	if status(err) == http.StatusForbidden {
		if _, unread := s.Get(ctx, path); unread == nil {
			return secrets.ErrExists
		}
	}
	return err
}

// Put implements secrets.Store.
func (s *Store) Put(ctx context.Context, path secrets.Path, value []byte) error {
	_, err := s.write(ctx, path, value, map[string]any{})
	return err
}

// Delete implements secrets.Store. It destroys every version.
func (s *Store) Delete(ctx context.Context, path secrets.Path) error {
	if err := path.Check(); err != nil {
		return err
	}
	return s.call(ctx, func(ctx context.Context, vault *api.Logical) error {
		_, err := vault.DeleteWithContext(ctx, s.kv("metadata", path))
		return err
	})
}

// Wrap implements secrets.Wrapper. The result names the transit key's version.
func (s *Store) Wrap(ctx context.Context, path secrets.Path, value []byte) ([]byte, error) {
	wrapped, err := s.transit(ctx, "encrypt", path, "plaintext", base64.StdEncoding.EncodeToString(value), "ciphertext")
	return []byte(wrapped), err
}

// Unwrap implements secrets.Wrapper.
func (s *Store) Unwrap(ctx context.Context, path secrets.Path, wrapped []byte) ([]byte, error) {
	value, err := s.transit(ctx, "decrypt", path, "ciphertext", string(wrapped), "plaintext")
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(value)
}

// transit sends input in the field named from, and returns the reply's field named to.
func (s *Store) transit(ctx context.Context, verb string, path secrets.Path, from, input, to string) (string, error) {
	reply, err := s.post(ctx, s.config.TransitMount+"/"+verb+"/"+s.config.TransitKey,
		map[string]any{from: input, "associated_data": []byte(path)})
	if err != nil {
		return "", err
	}
	output, ok := reply[to].(string)
	if !ok {
		return "", fmt.Errorf("the reply from %s/%s holds no %s", s.config.TransitMount, verb, to)
	}
	return output, nil
}

func (s *Store) write(ctx context.Context, path secrets.Path, value []byte, options map[string]any) (map[string]any, error) {
	if err := secrets.CheckWrite(path, value); err != nil {
		return nil, err
	}
	return s.post(ctx, s.kv("data", path), map[string]any{"options": options, "data": map[string]any{"format": format, "value": value}})
}

func (s *Store) post(ctx context.Context, route string, body map[string]any) (data map[string]any, err error) {
	err = s.call(ctx, func(ctx context.Context, vault *api.Logical) error {
		reply, err := vault.WriteWithContext(ctx, route, body)
		if reply != nil {
			data = reply.Data
		}
		return err
	})
	return data, err
}

func (s *Store) kv(section string, path secrets.Path) string {
	return s.config.KVMount + "/" + section + "/" + string(path)
}

// call makes a request within the time limit, and once more if the token may have died.
func (s *Store) call(ctx context.Context, request func(context.Context, *api.Logical) error) error {
	bounded, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	err := request(bounded, s.session.client.Logical())
	if status(err) == http.StatusForbidden {
		if err := s.session.revive(bounded); err != nil {
			return fault.New(fault.Unavailable, secrets.CodeUnavailable, "the secret store is unavailable: Paddock cannot log in to Vault").Because(err)
		}
		err = request(bounded, s.session.client.Logical())
	}
	if err != nil {
		return unavailable(err)
	}
	return nil
}
