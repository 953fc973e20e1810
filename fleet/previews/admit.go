package previews

import (
	"context"
	"errors"
	"time"

	"paddock/fleet"
	"paddock/fleet/previews/internal/queries"
	"paddock/secrets/signer"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/standing"
)

const (
	linkPurpose    signer.Purpose = "preview"
	trafficPurpose signer.Purpose = "traffic"
)

// Site is one port of a sandbox, and its settings.
type Site struct {
	Sandbox     id.Sandbox
	Port        uint16
	Tenant      id.Tenant
	Subject     string
	Traffic     Traffic
	Public      bool
	RewriteHost bool
	Host        string // if set, what the guest is told that requests are for

	nonce string
}

// Locate finds a sandbox of any tenant, in one query. One that has failed, is deleted or is a build's is missing.
func (s *Service) Locate(ctx context.Context, sandbox id.Sandbox, port uint16) (Site, error) {
	if !sandbox.Valid() {
		return Site{}, fault.Missing("sandbox")
	}
	rows, err := queries.New(s.c.DB.System()).Locate(ctx, queries.LocateParams{ID: sandbox, Port: int32(port), BuildLabel: fleet.BuildLabel})
	if err != nil {
		return Site{}, err
	} else if len(rows) == 0 {
		return Site{}, fault.Missing("sandbox")
	}
	site := Site{Sandbox: sandbox, Port: port, Tenant: rows[0].TenantID, Subject: rows[0].Subject}
	for _, row := range rows {
		switch {
		case row.Port == nil:
		case *row.Port == everyPort:
			site.Traffic, site.Host = trafficOf(*row.Public), fillMask(*row.HostMask, port)
		default:
			site.Public, site.RewriteHost, site.nonce = isPublic(*row.Public, row.PublicUntil), *row.RewriteHost, *row.Nonce
		}
	}
	if site.nonce == "" {
		site.Public = site.Traffic == TrafficPublic && checkPort(int(port)) == nil
	}
	return site, nil
}

// Pass is the right to use a Site.
type Pass struct {
	Site
	// Caller is the key or member behind the token, or else an anonymous visitor.
	Caller  tenants.Caller
	Token   string    // empty for a visitor
	Expires time.Time // of the token; zero is never
}

// Admit checks a token, which may be a link's or a traffic token. With none, the site must be public.
func (s *Service) Admit(ctx context.Context, site Site, token string) (Pass, error) {
	claims, err := s.opens(site, token)
	if err != nil {
		return Pass{}, err
	}
	pass := Pass{Site: site, Token: token, Expires: claims.Expires}
	if token == "" {
		pass.Caller = tenants.Caller{Tenant: site.Tenant, Subject: site.Subject, Actor: "visitor", Scopes: []tenants.Scope{tenants.SandboxesExec}}
		return pass, nil
	}
	pass.Caller, err = s.c.Standing.Live(ctx, claims.Key, claims.Member)
	return pass, err
}

func (s *Service) opens(site Site, token string) (signer.Claims, error) {
	switch err := checkPort(int(site.Port)); {
	case err != nil:
		return signer.Claims{}, err
	case token == "" && site.Public:
		return signer.Claims{}, nil
	case token == "":
		return signer.Claims{}, fault.New(fault.Unauthenticated, "preview_private", "this preview is private; open it by its link, or send its token")
	}
	if claims, err := s.c.Signer.Verify(token, trafficPurpose); err == nil && claims.Sandbox == site.Sandbox {
		return claims, nil
	}
	claims, err := s.c.Signer.Verify(token, linkPurpose)
	if err == nil && (claims.Sandbox != site.Sandbox || claims.Object != site.nonce) {
		err = errWrongToken()
	}
	return claims, err
}

func errWrongToken() error {
	return fault.New(fault.Unauthenticated, "wrong_token", "the token is for another sandbox or port, or has been withdrawn")
}

// While returns a context that ends once a pass would no longer be given: its key or member is
// gone, its link has expired or been withdrawn, or its port is no longer public.
func (s *Service) While(ctx context.Context, pass Pass) (_ context.Context, release func()) {
	releaseCaller := func() {}
	if pass.Token != "" {
		ctx, releaseCaller = s.c.Standing.While(ctx, pass.Caller)
	}
	ctx, end := context.WithCancelCause(ctx)
	watch := time.AfterFunc(standing.RecheckPeriod, func() {
		for ctx.Err() == nil {
			site, err := s.Locate(ctx, pass.Sandbox, pass.Port)
			if err == nil {
				_, err = s.opens(site, pass.Token)
			}
			if _, refused := errors.AsType[*fault.Error](err); refused && !fault.Is(err, fault.Unavailable) {
				end(err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(standing.RecheckPeriod):
			}
		}
	})
	return ctx, func() {
		watch.Stop()
		end(nil)
		releaseCaller()
	}
}
