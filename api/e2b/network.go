package e2b

import (
	"cmp"
	"encoding/json"
	"slices"

	"paddock/api/e2b/netrules"
	"paddock/egress/policy"
	"paddock/fleet"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// egressRequest is what a create and an update of the network share.
type egressRequest struct {
	netrules.Lists
	DNSServers json.RawMessage `json:"dnsServers"`
	Proxy      json.RawMessage `json:"egressProxy"`
}

func (r egressRequest) check() error {
	switch {
	case given(r.Proxy):
		return unsupported("egressProxy", "")
	case given(r.DNSServers):
		return unsupported("dnsServers", "its gateway answers every DNS query itself")
	}
	return nil
}

func (r egressRequest) settings(internet *bool) netrules.Settings {
	return netrules.Settings{Lists: r.Lists, Internet: internet}
}

// egressPlan is E2B's settings in native terms. Package fleet decides whether the key may have them.
type egressPlan struct {
	choice   fleet.EgressChoice
	literals []netrules.Literal
	shown    shown
}

// planEgress lays settings over a profile, or over the tenant's default if that is empty.
func (f *front) planEgress(c *call, profile string, settings netrules.Settings) (egressPlan, error) {
	plan := egressPlan{choice: fleet.EgressChoice{Profile: profile}}
	if settings.IsZero() {
		return plan, nil
	}
	base, err := f.baseProfile(c, profile, settings)
	if err != nil {
		return plan, err
	}
	translated, err := netrules.Translate(settings, base)
	if err != nil {
		return plan, err
	}
	plan.choice.Own, plan.literals = &translated.Profile, translated.Literals
	plan.shown = shown{Settings: translated.Redacted, Digest: digest(plan.choice.Own)}
	for _, literal := range plan.literals {
		plan.shown.Secrets = append(plan.shown.Secrets, literal.Name)
	}
	if len(plan.literals) > 0 { // asked now, so that a refusal changes nothing
		err = f.Audit.Require(c.ctx, c.caller, tenants.SecretsWrite, "secret.put", "")
	}
	return plan, err
}

func (f *front) baseProfile(c *call, name string, settings netrules.Settings) (policy.Profile, error) {
	if settings.Offline() {
		return policy.Profile{}, nil
	}
	name, err := f.profileOrDefault(c, name)
	if err != nil {
		return policy.Profile{}, err
	}
	named, err := f.Outbound.Profiles.Get(c.ctx, c.caller, name)
	return named.Profile, err
}

func (f *front) profileOrDefault(c *call, name string) (string, error) {
	if name != "" {
		return name, nil
	}
	settings, err := f.Outbound.Profiles.Settings(c.ctx, c.caller)
	return settings.DefaultProfile, err
}

// applyEgress stores what goes with rules that the sandbox has been given.
func (f *front) applyEgress(c *call, sandbox id.Sandbox, plan egressPlan) error {
	for _, literal := range plan.literals {
		spec := values.Spec{Scope: values.Scope{Sandbox: sandbox}, Value: values.NewValue(literal.Value), Hosts: []string{literal.Host}}
		if _, err := f.Outbound.PutSecret(c.ctx, c.caller, literal.Name, spec); err != nil {
			return err
		}
	}
	return f.saveShown(c, sandbox, plan.shown)
}

func (f *front) setNetwork(c *call) (reply, error) {
	request, err := decode[struct {
		egressRequest
		Internet *bool `json:"allow_internet_access"`
	}](c)
	if err := cmp.Or(err, request.check()); err != nil {
		return reply{}, err
	}
	sb, err := f.liveSandbox(c)
	if err != nil {
		return reply{}, err
	}
	plan, err := f.planEgress(c, sb.Labels[profileLabel], request.settings(request.Internet))
	if err == nil && plan.choice.Own == nil {
		plan.choice.Profile, err = f.profileOrDefault(c, plan.choice.Profile)
	}
	before, loadErr := f.loadShown(c, sb.ID)
	if err := cmp.Or(err, loadErr); err != nil {
		return reply{}, err
	}
	defer c.detach()()
	// The rules go first, since they may be refused. Meanwhile an old value can go only to its own host and header.
	if _, err := f.Fleet.Update(c.ctx, c.caller, sb.ID, fleet.Change{Egress: plan.choice}); err != nil {
		return reply{}, err
	}
	var unused []string
	inUse := or(plan.choice.Own, policy.Profile{}).Secrets()
	for _, name := range before.Secrets {
		switch {
		case slices.Contains(plan.shown.Secrets, name):
		case slices.Contains(inUse, policy.SecretRef{Name: name}), !c.caller.Has(tenants.SecretsWrite):
			plan.shown.Secrets = append(plan.shown.Secrets, name)
		default:
			unused = append(unused, name)
		}
	}
	if err := f.applyEgress(c, sb.ID, plan); err != nil {
		return reply{}, err
	}
	for _, name := range unused {
		if err := f.Outbound.DeleteSecret(c.ctx, c.caller, name, values.Scope{Sandbox: sb.ID}); err != nil && !fault.Is(err, fault.NotFound) {
			return reply{}, err
		}
	}
	return noContent, nil
}
