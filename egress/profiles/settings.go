package profiles

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"paddock/egress/policy"
	"paddock/egress/profiles/internal/queries"
	"paddock/tenants"
)

// firstDefault is a new tenant's default profile.
const firstDefault = policy.Packages

// Settings hold for a whole tenant.
type Settings struct {
	DefaultProfile string        // for a new sandbox that names none
	Deny           []policy.Rule // tried before every profile
}

// Settings returns the tenant's settings.
func (s *Service) Settings(ctx context.Context, caller tenants.Caller) (Settings, error) {
	return s.read(ctx, caller, "egress_settings.get", "", nil)
}

// SetSettings changes what is given, and returns all the settings. An empty
// DefaultProfile and a nil Deny stay as they are; an empty Deny clears the list.
func (s *Service) SetSettings(ctx context.Context, caller tenants.Caller, change Settings) (Settings, error) {
	var settings Settings
	err := s.write(ctx, caller, "egress_settings.set", change.DefaultProfile, func(_ pgx.Tx, q *queries.Queries) error {
		denying, err := normalize(policy.Profile{Deny: change.Deny})
		if err != nil {
			return err
		}
		err = q.LockSettings(ctx, queries.LockSettingsParams{TenantID: caller.Tenant, DefaultProfile: firstDefault, Deny: encode(policy.Profile{})})
		if err != nil {
			return err
		}
		if settings, err = readSettings(ctx, q); err != nil {
			return err
		}
		if change.DefaultProfile != "" {
			if err := keep(ctx, q, change.DefaultProfile); err != nil {
				return err
			}
			settings.DefaultProfile = change.DefaultProfile
		}
		if change.Deny != nil {
			settings.Deny = denying.Deny
		}
		return q.SetSettings(ctx, queries.SetSettingsParams{DefaultProfile: settings.DefaultProfile, Deny: encode(policy.Profile{Deny: settings.Deny})})
	})
	if err != nil {
		return Settings{}, err
	}
	return settings, nil
}

// keep checks that a profile exists, and holds off its deletion.
func keep(ctx context.Context, q *queries.Queries, name string) error {
	if err := tenants.CheckProfileName(name); err != nil || isBuiltin(name) {
		return err
	}
	_, err := q.Keep(ctx, name)
	if errors.Is(err, pgx.ErrNoRows) {
		return missing(name)
	}
	return err
}

func readSettings(ctx context.Context, q *queries.Queries) (Settings, error) {
	row, err := q.Settings(ctx)
	if errors.Is(err, pgx.ErrNoRows) {
		return Settings{DefaultProfile: firstDefault}, nil
	}
	if err != nil {
		return Settings{}, err
	}
	denying, err := decode(row.Deny)
	return Settings{DefaultProfile: row.DefaultProfile, Deny: denying.Deny}, err
}
