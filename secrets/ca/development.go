package ca

import (
	"context"

	"paddock/secrets"
)

// developmentName marks a root, so that the mark goes wherever its keys are copied.
const developmentName = "Paddock development authority"

// CreateDevelopment gives a store that has no authority yet one that is marked
// as for development. An authority that is there already stays as it is.
func CreateDevelopment(ctx context.Context, store secrets.Store) error {
	_, err := secrets.GetOrCreate(ctx, store, storePath, func() ([]byte, error) { return newNamedRoot(developmentName) })
	return err
}

// Development reports whether CreateDevelopment made the authority.
func (a *Authority) Development() bool { return a.self.development() }

// Development reports whether CreateDevelopment made the identity's authority.
func (i *Identity) Development() bool { return i.now().development() }

func (c *credential) development() bool { return c.root.Subject.CommonName == developmentName }
