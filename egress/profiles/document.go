package profiles

import (
	"encoding/json"
	"errors"

	"paddock/egress/policy"
	"paddock/tenants/fault"
)

const documentVersion = 1

// document is a profile as it is stored.
type document struct {
	Version int            `json:"version"`
	Profile policy.Profile `json:"profile"`
}

// normalize checks a profile, its size included, and returns its one spelling.
func normalize(profile policy.Profile) (policy.Profile, error) {
	profile, err := policy.Normalize(profile)
	if err == nil && len(encode(profile)) > policy.MaxProfileBytes {
		err = fault.New(fault.TooLarge, "egress_profile_too_large", "the rules take more than %d bytes as JSON", policy.MaxProfileBytes)
	}
	return profile, err
}

func encode(profile policy.Profile) []byte {
	stored, _ := json.Marshal(document{documentVersion, profile}) // cannot fail
	return stored
}

var errUnreadable = errors.New("stored egress rules are damaged, or were written by a newer Paddock")

func decode(stored []byte) (policy.Profile, error) {
	var d document
	if json.Unmarshal(stored, &d) != nil || d.Version != documentVersion {
		return policy.Profile{}, errUnreadable
	}
	return d.Profile, nil
}

func isBuiltin(name string) bool {
	_, ok := policy.Builtin(name, nil)
	return ok
}

// rulesOf returns a stored profile, or a built-in one.
func rulesOf(name string, stored []byte, packageHosts []string) (policy.Profile, error) {
	if profile, ok := policy.Builtin(name, packageHosts); ok {
		return profile, nil
	}
	return decode(stored)
}

func missing(name string) error {
	return fault.New(fault.NotFound, "egress_profile_not_found", "no egress profile is named %s", name)
}
