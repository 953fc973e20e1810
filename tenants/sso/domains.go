package sso

import (
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/members"
	"paddock/tenants/sso/internal/queries"
)

// MaxDomains is how many a team may have.
const MaxDomains = 20

const (
	recordPrefix   = "_paddock."
	maxDomainBytes = 253 - len(recordPrefix)
)

// Domain is one whose addresses a team's provider may sign in, once it is proven. Several teams may prove the same.
type Domain struct {
	Name   string
	Proven bool

	token string
}

// Record returns the TXT record that proves the domain.
func (d Domain) Record() (name, value string) {
	return recordPrefix + d.Name, "paddock-verification=" + d.token
}

var domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// AddDomain adds a domain, not yet proven. Adding one again changes nothing.
func (s *Service) AddDomain(ctx context.Context, caller tenants.Caller, text string) error {
	return s.change(ctx, caller, "sso.add_domain", text, func(q *queries.Queries, now Settings) error {
		name, err := idna.Lookup.ToASCII(strings.Trim(strings.TrimSpace(text), "@."))
		switch {
		case err != nil || len(name) > maxDomainBytes || !domainName.MatchString(name):
			return fault.Invalidf("enter a domain such as example.com: what follows the @ in your team's addresses")
		case len(now.Domains) >= MaxDomains:
			return fault.New(fault.Conflict, "too_many_domains", "a team may have %d domains: remove one first", MaxDomains)
		}
		return q.AddDomain(ctx, queries.AddDomainParams{TenantID: caller.Tenant, Domain: name, Token: strings.ToLower(rand.Text())})
	})
}

// ProveDomain looks for the domain's record.
func (s *Service) ProveDomain(ctx context.Context, caller tenants.Caller, name string) error {
	const action = "sso.prove_domain"
	if err := s.config.Members.Require(ctx, caller, members.Admin, action, name); err != nil {
		return err
	}
	domain, err := s.findRecord(ctx, caller, name)
	if err != nil {
		return s.config.Audit.Refused(ctx, caller, action, name, err)
	}
	return s.change(ctx, caller, action, name, func(q *queries.Queries, _ Settings) error {
		proven, err := q.ProveDomain(ctx, queries.ProveDomainParams{Domain: name, Token: domain.token})
		if err == nil && proven == 0 {
			return fault.Missing("domain")
		}
		return err
	})
}

func (s *Service) findRecord(ctx context.Context, caller tenants.Caller, name string) (Domain, error) {
	now, err := s.settings(ctx, caller.Tenant)
	if err != nil {
		return Domain{}, err
	}
	domain, found := now.domain(name)
	if !found {
		return Domain{}, fault.Missing("domain")
	}
	if err := s.config.Members.Take(ctx, probesByTeam, string(caller.Tenant)); err != nil {
		return Domain{}, err
	}
	host, value := domain.Record()
	if records, err := s.config.LookupTXT(ctx, host); !slices.Contains(records, value) {
		return Domain{}, fault.New(fault.Conflict, "record_not_found",
			"no TXT record with that value was found at %s; a new record can take some minutes to appear", host).Because(err)
	}
	return domain, nil
}

// RemoveDomain stops new sign-ins from a domain.
func (s *Service) RemoveDomain(ctx context.Context, caller tenants.Caller, name string) error {
	return s.change(ctx, caller, "sso.remove_domain", name, func(q *queries.Queries, now Settings) error {
		if _, found := now.domain(name); !found {
			return fault.Missing("domain")
		}
		if now.Domains = slices.DeleteFunc(now.Domains, func(d Domain) bool { return d.Name == name }); now.Enforced && !now.Ready() {
			return errEnforced("remove the last proven domain")
		}
		return q.RemoveDomain(ctx, name)
	})
}

func (s Settings) domain(name string) (Domain, bool) {
	if i := slices.IndexFunc(s.Domains, func(d Domain) bool { return d.Name == name }); i >= 0 {
		return s.Domains[i], true
	}
	return Domain{}, false
}

func domainOf(email string) string { return email[strings.LastIndex(email, "@")+1:] }
