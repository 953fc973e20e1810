package roles

import (
	"context"
	"path/filepath"

	"paddock/secrets"
	"paddock/secrets/ca"
	"paddock/secrets/local"
	"paddock/secrets/signer"
)

// trust is the secret store, with the keys and the authority that servers keep in it.
type trust struct {
	store     secrets.Store
	keyring   *secrets.Keyring
	authority *ca.Authority
	signer    *signer.Signer
}

func openTrust(ctx context.Context, data string) (t trust, err error) {
	if t.store, err = local.Open(filepath.Join(data, "secrets")); err != nil {
		return t, err
	}
	t.keyring = secrets.NewKeyring(t.store)
	if t.authority, err = ca.Open(ctx, t.store); err != nil {
		return t, err
	}
	key, err := t.keyring.Key(ctx, secrets.Signing)
	t.signer = signer.New(key)
	return t, err
}
