package e2b

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"paddock/api/e2b/internal/queries"
	"paddock/api/e2b/netrules"
	"paddock/egress/policy"
	"paddock/tenants/id"
)

const shownVersion = 1

// shown is a sandbox's egress as its client put it, which the native rules cannot give back.
// It holds references in place of literal headers. It is stored, so the JSON names never change.
type shown struct {
	Version int `json:"version"`
	netrules.Settings
	Digest  string   `json:"digest,omitzero"`  // of the rules that it became
	Secrets []string `json:"secrets,omitzero"` // those of the sandbox's own that hold its literal headers
}

func digest(rules *policy.Profile) string {
	if rules == nil {
		return ""
	}
	data, _ := json.Marshal(rules) // cannot fail
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// loadShown returns the zero value if there is none. The caller has read the sandbox.
func (f *front) loadShown(c *call, sandbox id.Sandbox) (s shown, err error) {
	err = f.DB.InTenant(c.ctx, c.caller.Scope(), func(tx pgx.Tx) error {
		document, err := queries.New(tx).Load(c.ctx, sandbox)
		if err != nil {
			return err
		}
		return json.Unmarshal(document, &s)
	})
	if errors.Is(err, pgx.ErrNoRows) || (err == nil && s.Version != shownVersion) {
		return shown{}, nil
	}
	return s, err
}

// saveShown is for a caller that has changed the sandbox.
func (f *front) saveShown(c *call, sandbox id.Sandbox, s shown) error {
	s.Version = shownVersion
	document, _ := json.Marshal(s) // cannot fail
	return f.DB.InTenant(c.ctx, c.caller.Scope(), func(tx pgx.Tx) error {
		return queries.New(tx).Save(c.ctx, queries.SaveParams{Sandbox: sandbox, Document: document})
	})
}
