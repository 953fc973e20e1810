// Package id gives each kind of object an identifier type of its own, so that
// the compiler stops one from being used as another.
package id

import (
	"crypto/rand"
	"database/sql/driver"
	"fmt"
	"strings"
)

// ID is a short prefix and 20 random characters (100 bits), all in [a-z0-9], so
// that it is safe in a host name or a path. The empty ID means "none" and is
// NULL in the database.
type ID[K kind] string

// The kinds of identifier.
//
//nolint:revive // each name says it all
type (
	Tenant     = ID[tenant]
	Key        = ID[key]
	Sandbox    = ID[sandbox]
	Operation  = ID[operation]
	Process    = ID[process]
	Checkpoint = ID[checkpoint]
	Snapshot   = ID[snapshot]
	Node       = ID[node]
	Request    = ID[request]
	Template   = ID[template]
	Build      = ID[build]
	Person     = ID[person]
	Member     = ID[member]
	SignIn     = ID[signIn]
	Invitation = ID[invitation]
)

type kind interface{ prefix() string }

type (
	tenant     struct{}
	key        struct{}
	sandbox    struct{}
	operation  struct{}
	process    struct{}
	checkpoint struct{}
	snapshot   struct{}
	node       struct{}
	request    struct{}
	template   struct{}
	build      struct{}
	person     struct{}
	member     struct{}
	signIn     struct{}
	invitation struct{}
)

func (tenant) prefix() string     { return "tn" }
func (key) prefix() string        { return "ky" }
func (sandbox) prefix() string    { return "sb" }
func (operation) prefix() string  { return "op" }
func (process) prefix() string    { return "pr" }
func (checkpoint) prefix() string { return "cp" }
func (snapshot) prefix() string   { return "sn" }
func (node) prefix() string       { return "nd" }
func (request) prefix() string    { return "rq" }
func (template) prefix() string   { return "tp" }
func (build) prefix() string      { return "bd" }
func (person) prefix() string     { return "pe" }
func (member) prefix() string     { return "mb" }
func (signIn) prefix() string     { return "si" }
func (invitation) prefix() string { return "iv" }

const randomLength = 20

// New returns a fresh identifier: id.New[id.Sandbox]().
func New[I interface {
	~string
	prefix() string
}]() I {
	var zero I
	return I(zero.prefix() + strings.ToLower(rand.Text()[:randomLength]))
}

func (ID[K]) prefix() string {
	var k K
	return k.prefix()
}

// Valid reports whether i has the form that New gives. An ID from outside must
// pass it before it goes into a path or a query.
func (i ID[K]) Valid() bool {
	random, ok := strings.CutPrefix(string(i), i.prefix())
	return ok && len(random) == randomLength &&
		strings.Trim(random, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// Value implements driver.Valuer.
func (i ID[K]) Value() (driver.Value, error) {
	if i == "" {
		return nil, nil
	}
	return string(i), nil
}

// Scan implements sql.Scanner.
func (i *ID[K]) Scan(src any) error {
	switch v := src.(type) {
	case nil:
		*i = ""
	case string:
		*i = ID[K](v)
	default:
		return fmt.Errorf("an identifier cannot be read from a %T", src)
	}
	return nil
}
