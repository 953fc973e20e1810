package tenants

import (
	"time"

	"paddock/tenants/id"
)

// Tenant is one team, and the unit of isolation. Package directory makes and
// lists them.
type Tenant struct {
	ID        id.Tenant
	Name      string
	Plan      Plan
	CreatedAt time.Time
}

// Plan is what a tenant has signed up for.
type Plan string

// The built-in plans. An operator may add others.
const (
	Free       Plan = "free"
	Pro        Plan = "pro"
	Enterprise Plan = "enterprise"
)
