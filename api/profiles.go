package api

import (
	"context"
	"encoding/json"

	"github.com/danielgtaylor/huma/v2"

	"paddock/api/wire"
	"paddock/egress/policy"
	"paddock/egress/profiles"
	"paddock/fleet"
)

// InProfile is the parameter of every route about one profile.
type InProfile struct {
	Name string `path:"name"`
}

func (s *server) profileRoutes() {
	route(s, "GET /v1/egress-profiles", "listEgressProfiles", "List the built-in profiles and the tenant's", s.listProfiles)
	route(s, "PUT /v1/egress-profiles/{name}", "putEgressProfile", "Store a profile, and put it in force", s.putProfile, takesRules)
	route(s, "GET /v1/egress-profiles/{name}", "getEgressProfile", "Read a profile", s.getProfile)
	route(s, "DELETE /v1/egress-profiles/{name}", "deleteEgressProfile", "Delete a profile that is not in use", s.deleteProfile)
	route(s, "GET /v1/egress-profiles/{name}/check", "checkEgress", "Explain a decision, without sending anything", s.checkEgress)
	route(s, "GET /v1/egress-settings", "getEgressSettings", "Read the default profile and the tenant's deny list", s.getEgressSettings)
	route(s, "PATCH /v1/egress-settings", "updateEgressSettings", "Change them", s.updateEgressSettings)
}

// takesRules documents a body that package policy reads, since it may be YAML.
func takesRules(s *server, o *huma.Operation) {
	o.RequestBody = &huma.RequestBody{Required: true, Content: content[wire.EgressRules](s, jsonType)}
	o.RequestBody.Content["application/yaml"] = o.RequestBody.Content[jsonType]
	o.SkipValidateBody = true
}

func (s *server) listProfiles(ctx context.Context, _ *struct{}) (*body[wire.List[wire.EgressProfile]], error) {
	return answer(func(all []profiles.Named) wire.List[wire.EgressProfile] {
		return wire.List[wire.EgressProfile]{Items: convertAll(all, profileOnWire)}
	})(s.Outbound.Profiles.List(ctx, callerOf(ctx)))
}

func (s *server) putProfile(ctx context.Context, in *InProfile) (*body[wire.EgressProfile], error) {
	profile, err := policy.Parse(withoutDescription(exchangeOf(ctx).body))
	if err != nil {
		return nil, err
	}
	return answer(profileOnWire)(s.Outbound.PutProfile(ctx, callerOf(ctx), in.Name, profile))
}

// withoutDescription leaves only the rules of a profile that was read from this API.
func withoutDescription(document []byte) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(document, &fields) != nil || fields["builtin"] == nil {
		return document
	}
	for _, name := range []string{"name", "builtin", "is_default", "updated_at"} {
		delete(fields, name)
	}
	return toJSON(fields)
}

func (s *server) getProfile(ctx context.Context, in *InProfile) (*body[wire.EgressProfile], error) {
	return answer(profileOnWire)(s.Outbound.Profiles.Get(ctx, callerOf(ctx), in.Name))
}

func (s *server) deleteProfile(ctx context.Context, in *InProfile) (*struct{}, error) {
	return nil, s.Outbound.Profiles.Delete(ctx, callerOf(ctx), in.Name)
}

func (s *server) checkEgress(ctx context.Context, in *struct {
	InProfile
	URL    string `query:"url" required:"true" maxLength:"8192" doc:"http, https, ws, wss, or tcp://host:port for any other protocol."`
	Method string `query:"method" maxLength:"32" doc:"Default GET."`
},
) (*body[wire.EgressCheck], error) {
	return answer(func(c profiles.Checked) wire.EgressCheck {
		check := wire.EgressCheck{
			Profile: c.Profile, Decision: wire.Deny, ReportOnly: c.ReportOnly, Rule: c.Rule, Reason: c.Reason, Mode: c.Mode,
			Headers: convertAll(c.Inject.Headers(), func(h policy.Header) string { return h.Name }),
			Secrets: convertAll(c.Inject.Secrets(), func(ref policy.SecretRef) string { return ref.Name }),
		}
		if c.Allow && !c.ReportOnly {
			check.Decision = wire.Allow
		}
		return check
	})(s.Outbound.Profiles.Check(ctx, callerOf(ctx), in.Name, in.Method, in.URL))
}

func (s *server) getEgressSettings(ctx context.Context, _ *struct{}) (*body[wire.EgressSettings], error) {
	return answer(settingsOnWire)(s.Outbound.Profiles.Settings(ctx, callerOf(ctx)))
}

func (s *server) updateEgressSettings(ctx context.Context, in *struct{ Body wire.UpdateEgressSettings }) (*body[wire.EgressSettings], error) {
	change := profiles.Settings{DefaultProfile: in.Body.DefaultProfile}
	if in.Body.Deny != nil {
		change.Deny = convertAll(*in.Body.Deny, ruleFromWire)
	}
	return answer(settingsOnWire)(s.Outbound.SetSettings(ctx, callerOf(ctx), change))
}

func settingsOnWire(settings profiles.Settings) wire.EgressSettings {
	return wire.EgressSettings{DefaultProfile: settings.DefaultProfile, Deny: convertAll(settings.Deny, ruleOnWire)}
}

func profileOnWire(named profiles.Named) wire.EgressProfile {
	return wire.EgressProfile{
		Name: named.Name, Builtin: named.Builtin, IsDefault: named.Default, UpdatedAt: inUTC(named.UpdatedAt), EgressRules: rulesOnWire(named.Profile),
	}
}

func rulesOnWire(p policy.Profile) wire.EgressRules {
	return wire.EgressRules{Default: p.Default, ReportOnly: p.ReportOnly, Allow: convertAll(p.Allow, ruleOnWire), Deny: convertAll(p.Deny, ruleOnWire)}
}

func ruleOnWire(r policy.Rule) wire.EgressRule {
	return wire.EgressRule{
		Host: r.Host, CIDR: r.CIDR, Ports: r.Ports, AllPorts: r.AllPorts, Methods: r.Methods, Paths: r.Paths, Mode: r.Mode,
		Inject: r.Inject, BasicAuth: (*wire.BasicAuth)(r.BasicAuth), Env: r.Env,
	}
}

func ruleFromWire(r wire.EgressRule) policy.Rule {
	return policy.Rule{
		Host: r.Host, CIDR: r.CIDR, Ports: r.Ports, AllPorts: r.AllPorts, Methods: r.Methods, Paths: r.Paths, Mode: r.Mode,
		Inject: r.Inject, BasicAuth: (*policy.BasicAuth)(r.BasicAuth), Env: r.Env,
	}
}

func choiceFromWire(c wire.EgressChoice) fleet.EgressChoice {
	choice := fleet.EgressChoice{Profile: c.EgressProfile}
	if own := c.Egress; own != nil {
		choice.Own = &policy.Profile{
			Default: own.Default, ReportOnly: own.ReportOnly, Allow: convertAll(own.Allow, ruleFromWire), Deny: convertAll(own.Deny, ruleFromWire),
		}
	}
	return choice
}

func choiceOnWire(c profiles.Choice) wire.EgressChoice {
	choice := wire.EgressChoice{EgressProfile: c.Profile}
	if c.Own != nil {
		choice.Egress = new(rulesOnWire(*c.Own))
	}
	return choice
}
