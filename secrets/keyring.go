package secrets

import (
	"context"
	"crypto/cipher"
	"fmt"
	"sync"

	"paddock/tenants/id"
)

// Purpose is what one of the platform's keys is for. It is part of the key's
// path, so a value never changes.
type Purpose string

// The purposes.
const (
	Sealing Purpose = "sealing" // encrypts secrets that pass through the database
	Signing Purpose = "signing" // signs tokens

	snapshots Purpose = "snapshot"
)

// Keyring gives out keys, making each on first use. Keys never change, so it
// remembers those that it has read: at most one for each tenant and purpose.
// It is safe for concurrent use.
type Keyring struct {
	store Store
	known sync.Map // Path → Key
}

// NewKeyring returns the keyring kept in store. If that is a Wrapper, it holds
// the keys only in wrapped form.
func NewKeyring(store Store) *Keyring { return &Keyring{store: store} }

// SnapshotKey returns the key that encrypts a tenant's snapshots. The empty
// tenant is the platform, which owns the built-in templates.
func (r *Keyring) SnapshotKey(ctx context.Context, tenant id.Tenant) (Key, error) {
	if tenant == "" {
		return r.Key(ctx, snapshots)
	}
	if !tenant.Valid() {
		return Key{}, fmt.Errorf("%.64q is not a tenant's ID", tenant)
	}
	return r.load(ctx, snapshotKeyPath(tenant))
}

func snapshotKeyPath(tenant id.Tenant) Path {
	return "tenants/" + Path(tenant) + "/keys/" + Path(snapshots)
}

// DestroyTenant removes a tenant's key for good, so that no copy of its snapshots can be read.
func (r *Keyring) DestroyTenant(ctx context.Context, tenant id.Tenant) error {
	defer r.ForgetTenant(tenant)
	return Fault(r.store.Delete(ctx, snapshotKeyPath(tenant)))
}

// ForgetTenant drops from memory a key that another server has destroyed.
func (r *Keyring) ForgetTenant(tenant id.Tenant) { r.known.Delete(snapshotKeyPath(tenant)) }

// Key returns the platform's key for a purpose.
func (r *Keyring) Key(ctx context.Context, purpose Purpose) (Key, error) {
	return r.load(ctx, "platform/keys/"+Path(purpose))
}

// Sealer returns the cipher made from the Sealing key.
func (r *Keyring) Sealer(ctx context.Context) (cipher.AEAD, error) {
	key, err := r.Key(ctx, Sealing)
	if err != nil {
		return nil, err
	}
	return key.AEAD()
}

func (r *Keyring) load(ctx context.Context, path Path) (Key, error) {
	if key, ok := r.known.Load(path); ok {
		return key.(Key), nil
	}
	stored, err := r.encoded(ctx, path)
	if err != nil {
		return Key{}, Fault(err)
	}
	key, err := ParseKey(stored)
	if err != nil {
		return Key{}, fmt.Errorf("reading %s: %w", path, err)
	}
	r.known.Store(path, key)
	return key, nil
}

// encoded returns the key at path in the clear, making it on first use.
func (r *Keyring) encoded(ctx context.Context, path Path) ([]byte, error) {
	wrapper, ok := r.store.(Wrapper)
	if !ok {
		return GetOrCreate(ctx, r.store, path, func() ([]byte, error) { return NewKey().Encode(), nil })
	}
	wrapped, err := GetOrCreate(ctx, r.store, path, func() ([]byte, error) { return wrapper.Wrap(ctx, path, NewKey().Encode()) })
	if err != nil {
		return nil, err
	}
	return wrapper.Unwrap(ctx, path, wrapped)
}
