package members

import (
	"context"
	"math"
	"net/netip"
	"time"

	"paddock/tenants/fault"
	"paddock/tenants/members/internal/queries"
)

// Throttle limits how often something is tried. Counts are in the database, so they hold across servers.
type Throttle struct {
	Name   string
	Limit  int
	Window time.Duration
}

var (
	failuresByAccount = Throttle{"password by account", 10, 15 * time.Minute}
	failuresByAddress = Throttle{"password by address", 50, 15 * time.Minute}
	hashesByAccount   = Throttle{"hashes by account", 100, 15 * time.Minute} // right passwords cost CPU too
	mailByRecipient   = Throttle{"mail by recipient", 5, time.Hour}
	mailByAddress     = Throttle{"mail by address", 30, time.Hour}
	invitationsByTeam = Throttle{"invitations by team", 200, 24 * time.Hour}
)

func (t Throttle) key(who string) []byte { return hashOf(t.Name + "\x00" + who) }

// Take counts an attempt before it is made, so that attempts at the same moment cannot pass the limit.
func (s *Service) Take(ctx context.Context, t Throttle, who string) error {
	row, err := s.system().CountAttempt(ctx, queries.CountAttemptParams{Hash: t.key(who), Seconds: t.Window.Seconds()})
	if err != nil || int(row.Count) <= t.Limit {
		return err
	}
	wait := max(time.Until(row.ResetsAt), time.Second)
	return fault.New(fault.Limited, "too_many_attempts", "too many attempts: try again in %.0f min", math.Ceil(wait.Minutes())).RetryAfter(wait)
}

// Network is what a client is throttled as: its address, or for IPv6 its /64.
func (c Client) Network() string {
	if address, err := netip.ParseAddr(c.IP); err == nil && address.Unmap().Is6() {
		return netip.PrefixFrom(address, 64).Masked().String()
	}
	return c.IP
}
