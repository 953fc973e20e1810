package values

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"paddock/secrets"
	"paddock/tenants/id"
)

const recordVersion = 1

// record is what the Store holds for one version of a secret. Only a refresh changes one.
type record struct {
	Version int    `json:"version"`
	Value   string `json:"value"` // with a grant, the access token, once there is one
	Grant   *grant `json:"oauth,omitempty"`
}

type grant struct {
	TokenURL     string    `json:"token_url"`
	ClientID     string    `json:"client_id"`
	ClientSecret string    `json:"client_secret"`
	SecretInBody bool      `json:"secret_in_body"`
	RefreshToken string    `json:"refresh_token"`
	RefreshAt    time.Time `json:"refresh_at"` // a little before GoodUntil
	GoodUntil    time.Time `json:"good_until"` // when the access token expires
}

func (spec Spec) record() record {
	r := record{Version: recordVersion, Value: spec.Value.Reveal()}
	if o := spec.OAuth; o != nil {
		r.Grant = &grant{
			TokenURL: o.TokenURL, ClientID: o.ClientID, ClientSecret: o.ClientSecret.Reveal(),
			SecretInBody: o.SecretInBody, RefreshToken: o.RefreshToken.Reveal(),
		}
	}
	return r
}

func (r record) due() bool { return r.Grant != nil && !r.Grant.RefreshAt.After(time.Now()) }

func (r record) encode() []byte {
	stored, _ := json.Marshal(r) // cannot fail
	return stored
}

// slot is where one record is kept.
type slot struct {
	tenant id.Tenant
	id     string
}

// newID names a slot, or whoever holds one.
func newID() string { return strings.ToLower(rand.Text()) }

func (at slot) path() secrets.Path {
	return secrets.Path("tenants/" + string(at.tenant) + "/values/" + at.id)
}

func (at slot) parse(stored []byte) (record, error) {
	var r record
	if json.Unmarshal(stored, &r) != nil || r.Version != recordVersion {
		return record{}, fmt.Errorf("%s is damaged, or was written by a newer Paddock", at.path())
	}
	return r, nil
}

// read returns the record in the Store. The error for one that is absent holds secrets.ErrNotFound.
func (s *Service) read(ctx context.Context, at slot) (record, error) {
	stored, err := s.config.Store.Get(ctx, at.path())
	if err != nil {
		return record{}, secrets.Fault(err)
	}
	return at.parse(stored)
}
