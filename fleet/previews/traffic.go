package previews

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"paddock/fleet/previews/internal/queries"
	"paddock/secrets/signer"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
)

// Traffic is the setting for all of a sandbox's ports that have none of their own, as E2B has it.
type Traffic string

// The settings.
const (
	TrafficUnset  Traffic = ""       // ports are private
	TrafficPublic Traffic = "public" // allowPublicTraffic
	TrafficToken  Traffic = "token"  // ports are private, and a request with no token is a 403
)

func trafficOf(public bool) Traffic {
	if public {
		return TrafficPublic
	}
	return TrafficToken
}

// SetTraffic makes all of a sandbox's ports public, or has them demand a TrafficToken. It needs
// sandboxes:write, as it is a part of making the sandbox. A fork inherits no setting. The
// ports in private stay so.
func (s *Service) SetTraffic(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox, public bool, hostMask string, private ...uint16) error {
	action := "preview.restrict"
	if public {
		action = "preview.publish"
	}
	return s.changeWith(ctx, caller, tenants.SandboxesWrite, sandbox, action, CheckHostMask(hostMask), idempotency.Key{}, func(t *txn) error {
		_, err := t.save(ctx, queries.SaveParams{Port: everyPort, Public: public, HostMask: hostMask})
		for _, port := range private {
			if err == nil && public {
				_, err = t.save(ctx, queries.SaveParams{Port: int32(port)})
			}
		}
		return err
	})
}

var maskedHost = regexp.MustCompile(`^[\w.-]{1,253}(:\d{1,5})?$`)

// CheckHostMask refuses what cannot be the Host that SetTraffic has guests sent. ${PORT} in it is the port, and empty is no mask.
func CheckHostMask(mask string) error {
	if mask != "" && !maskedHost.MatchString(fillMask(mask, 1)) {
		return fault.Invalidf("a host mask is a name with an optional port, like localhost:${PORT}")
	}
	return nil
}

func fillMask(mask string, port uint16) string {
	return strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(int(port)))
}

// TrafficToken returns a token that opens every port of one sandbox, for as long as the caller
// may. The same caller always gets the same one.
func (s *Service) TrafficToken(caller tenants.Caller, sandbox id.Sandbox) string {
	return s.c.Signer.Sign(signer.Claims{Purpose: trafficPurpose, Tenant: caller.Tenant, Key: caller.Key, Member: caller.Member, Sandbox: sandbox})
}

// VerifyTraffic returns the live caller behind a sandbox's traffic token.
func (s *Service) VerifyTraffic(ctx context.Context, token string, sandbox id.Sandbox) (tenants.Caller, error) {
	claims, err := s.c.Signer.Verify(token, trafficPurpose)
	if err != nil {
		return tenants.Caller{}, err
	}
	if claims.Sandbox != sandbox {
		return tenants.Caller{}, errWrongToken()
	}
	return s.c.Standing.Live(ctx, claims.Key, claims.Member)
}
