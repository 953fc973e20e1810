package roles

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"paddock/secrets"
	"paddock/secrets/ca"
	"paddock/secrets/local"
	"paddock/secrets/signer"
	"paddock/secrets/vault"
)

// localStore is the folder, in a server's data, of the store that is used without Vault.
const localStore = "secrets"

// trust is the secret store, with the keys and the authorities that servers keep in it.
type trust struct {
	identity     *ca.Identity // of a server, toward workers
	store        secrets.Store
	keyring      *secrets.Keyring
	authority    *ca.Authority
	interception *ca.Interception
	signer       *signer.Signer
}

// openTrust uses Vault if it has an address, and otherwise the store in the data folder.
// Only with development does it make, or accept, development keys.
func (c *closers) openTrust(ctx context.Context, data string, config vault.Config, development bool) (t trust, err error) {
	if t.store, err = c.openStore(ctx, data, config); err != nil {
		return t, err
	}
	if development {
		if err := ca.CreateDevelopment(ctx, t.store); err != nil {
			return t, err
		}
	}
	t.keyring = secrets.NewKeyring(t.store)
	if t.authority, err = ca.Open(ctx, t.store); err != nil {
		return t, err
	}
	if !development {
		if err := t.refuseDevelopment(ctx); err != nil {
			return t, err
		}
	}
	if t.interception, err = ca.OpenInterception(ctx, t.store); err != nil {
		return t, err
	}
	key, err := t.keyring.Key(ctx, secrets.Signing)
	t.signer = signer.New(key)
	return t, err
}

func (c *closers) openStore(ctx context.Context, data string, config vault.Config) (secrets.Store, error) {
	dir := filepath.Join(data, localStore)
	if config.Address == "" {
		if config.Token+config.TokenFile+config.RoleID+config.KubernetesRole != "" {
			return nil, errors.New("a login for Vault is given, but no --vault-addr")
		}
		return local.Open(dir)
	}
	// Starting afresh in Vault would leave every snapshot and secret unreadable.
	if _, err := os.Stat(dir); err == nil {
		return nil, fmt.Errorf("%s holds a local secret store, which cannot be moved to Vault; use another --data", dir)
	}
	store, err := vault.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	c.addVoid(store.Close)
	return store, nil
}
