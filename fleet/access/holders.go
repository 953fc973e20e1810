package access

import (
	"context"

	"paddock/fleet/access/internal/queries"
	"paddock/tenants"
	"paddock/tenants/id"
)

// MaxHolders bounds the work that a request with no name on it can cause.
const MaxHolders = 2000

// Holder is a key that may run commands in a sandbox.
type Holder struct {
	Tenant  id.Tenant
	Key     id.Key
	Sandbox id.Sandbox
}

// Holders returns a live sandbox's holders, or with no ID those of every sandbox, the most
// recently used keys first. It crosses tenants: it is for finding who made a signature.
func (s *Service) Holders(ctx context.Context, sandbox id.Sandbox) ([]Holder, error) {
	if sandbox != "" && !sandbox.Valid() {
		return nil, nil
	}
	rows, err := queries.New(s.db.System()).Holders(ctx, queries.HoldersParams{Sandbox: string(sandbox), Scope: string(tenants.SandboxesExec), Size: MaxHolders})
	holders := make([]Holder, len(rows))
	for i, row := range rows {
		holders[i] = Holder{row.TenantID, row.KeyID, row.SandboxID}
	}
	return holders, err
}
