package console

import (
	"net/url"
	"slices"
	"time"

	"paddock/egress/policy"
	"paddock/egress/profiles"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/web"
)

const firstRules = "default: deny\nallow:\n  - host: api.example.com\n"

func (s *server) profileRoutes() {
	s.team("GET /egress", members.Viewer, s.listProfiles)
	s.team("GET /egress/check", members.Viewer, s.checkSaved)
	s.team("POST /egress/check", members.Admin, s.checkDraft)
	s.team("POST /egress/default", members.Admin, s.setDefaultProfile).orShow(s.listProfiles)
	s.team("POST /egress/deny", members.Admin, s.setDenyList).orShow(s.listProfiles)
	s.team("GET /egress/new", members.Admin, s.showNewProfile)
	s.team("POST /egress/profiles", members.Admin, s.createProfile).orShow(s.showNewProfile)
	s.team("GET /egress/profiles/{profile}", members.Viewer, s.showProfile)
	s.team("POST /egress/profiles/{profile}", members.Admin, s.editProfile).orShow(s.showProfile)
	s.team("POST /egress/profiles/{profile}/delete", members.Admin, s.deleteProfile).orShow(s.showProfile)
}

// profileOptions lists the profiles, the default first.
func (s *server) profileOptions(v *visit) ([]web.Option, error) {
	all, err := s.Outbound.Profiles.List(v.ctx, v.caller)
	return optionsOf(all), err
}

func optionsOf(all []profiles.Named) (options []web.Option) {
	for _, named := range all {
		if named.Default {
			options = slices.Insert(options, 0, web.Option{Value: named.Name, Label: named.Name + " (default)"})
		} else {
			options = append(options, web.Option{Value: named.Name, Label: named.Name})
		}
	}
	return options
}

func profileRow(n profiles.Named) web.ProfileRow {
	return web.ProfileRow{
		Name: n.Name, Summary: rulesSummary(n.Profile), Builtin: n.Builtin, Default: n.Default, ReportOnly: n.Profile.ReportOnly, Updated: orNever(n.UpdatedAt),
	}
}

func (s *server) listProfiles(v *visit) error {
	all, err := s.Outbound.Profiles.List(v.ctx, v.caller)
	if err != nil {
		return err
	}
	settings, err := s.Outbound.Profiles.Settings(v.ctx, v.caller)
	if err != nil {
		return err
	}
	view := web.Profiles{Rows: each(all, profileRow), Options: optionsOf(all), Deny: v.formNamed("deny"), Refusal: v.refusal(), MayChange: v.caller.Has(tenants.EgressWrite)}
	if view.Deny.Error == "" && len(settings.Deny) > 0 {
		view.Deny.Values = url.Values{"rules": {rulesText(policy.Profile{Deny: settings.Deny})}}
	}
	return v.page(web.ProfilesPage(view))
}

func (s *server) setDefaultProfile(v *visit) error {
	settings, err := s.Outbound.SetSettings(v.ctx, v.caller, profiles.Settings{DefaultProfile: v.value("profile")})
	if err != nil {
		return err
	}
	return v.done(v.path("/egress"), "New sandboxes get the profile "+settings.DefaultProfile+".")
}

func (s *server) setDenyList(v *visit) error {
	change := profiles.Settings{Deny: []policy.Rule{}}
	if v.text("rules") != "" {
		typed, err := policy.Parse([]byte(v.value("rules")))
		if err != nil {
			return err
		}
		if len(typed.Allow) > 0 || typed.ReportOnly || typed.Default == policy.DefaultAllow {
			return fault.Invalidf("this list takes only deny rules; the rest belongs in a profile")
		}
		change.Deny = append(change.Deny, typed.Deny...)
	}
	if _, err := s.Outbound.SetSettings(v.ctx, v.caller, change); err != nil {
		return err
	}
	return v.done(v.path("/egress"), "The deny list is in force.")
}

func (s *server) showNewProfile(v *visit) error {
	view := web.ProfileEditor{Form: v.form(), MayChange: true}
	rules := firstRules
	switch {
	case v.problem != nil:
		return v.page(web.ProfilePage(view))
	case v.value("from") != "":
		named, err := s.Outbound.Profiles.Get(v.ctx, v.caller, v.value("from"))
		if err != nil {
			return err
		}
		rules = rulesText(named.Profile)
	case v.value("sandbox") != "":
		draft, partial, err := s.Outbound.Suggest(v.ctx, v.caller, id.Sandbox(v.value("sandbox")))
		if err != nil {
			return err
		}
		rules, view.Note = rulesText(draft), web.Message{Tone: web.Info, Text: "This draft allows what the sandbox was let do, and nothing else. It injects no secret."}
		if partial {
			view.Note.Text += " The sandbox did more than could be taken in."
		}
	}
	view.Form.Values = url.Values{"rules": {rules}}
	return v.page(web.ProfilePage(view))
}

func (s *server) showProfile(v *visit) error {
	named, err := s.Outbound.Profiles.Get(v.ctx, v.caller, v.param("profile"))
	if err != nil {
		return err
	}
	view := web.ProfileEditor{ProfileRow: profileRow(named), Form: v.formNamed("profile"), Refusal: v.refusal(), MayChange: v.caller.Has(tenants.EgressWrite)}
	seen := view.Updated.UTC().Format(time.RFC3339Nano)
	switch {
	case view.Form.Error == "":
		view.Form.Values = url.Values{"rules": {rulesText(named.Profile)}, "seen": {seen}}
	case v.problem.Code == profiles.CodeChanged:
		view.Form.Values.Set("seen", seen)
		view.Form.Error += ". Open it in another tab to see how. Saving again replaces that change with yours"
	}
	if named.Builtin {
		view.Note = web.Message{Text: "This profile is built in. To change it, copy it to a new one."}
	}
	return v.page(web.ProfilePage(view))
}

func (s *server) createProfile(v *visit) error { return s.saveProfile(v, v.text("name"), time.Time{}) }

func (s *server) editProfile(v *visit) error {
	seen, err := time.Parse(time.RFC3339Nano, v.value("seen"))
	if err != nil {
		return fault.Invalidf("the form does not say which version it was made from; open the profile again")
	}
	return s.saveProfile(v, v.param("profile"), seen)
}

func (s *server) saveProfile(v *visit, name string, seen time.Time) error {
	profile, err := policy.Parse([]byte(v.value("rules")))
	if err != nil {
		return err
	}
	if err := s.Outbound.ReplaceProfile(v.ctx, v.caller, name, profile, seen); err != nil {
		return err
	}
	return v.done(v.path("/egress/profiles/"+name), "The profile is saved, and in force.")
}

func (s *server) deleteProfile(v *visit) error {
	if err := s.Outbound.Profiles.Delete(v.ctx, v.caller, v.param("profile")); err != nil {
		return err
	}
	return v.done(v.path("/egress"), "The profile is deleted.")
}

func (s *server) checkSaved(v *visit) error {
	checked, err := s.Outbound.Profiles.Check(v.ctx, v.caller, v.value("profile"), v.value("method"), v.text("url"))
	return v.showVerdict(checked.Decision, err)
}

func (s *server) checkDraft(v *visit) error {
	settings, err := s.Outbound.Profiles.Settings(v.ctx, v.caller)
	if err != nil {
		return err
	}
	draft, err := policy.Parse([]byte(v.value("rules")))
	if err != nil {
		return v.showVerdict(policy.Decision{}, err)
	}
	rules, err := policy.Compile("draft", draft, settings.Deny)
	if err != nil {
		return v.showVerdict(policy.Decision{}, err)
	}
	return v.showVerdict(rules.Explain(v.value("method"), v.text("url")))
}

func (v *visit) showVerdict(d policy.Decision, err error) error {
	verdict := web.Verdict{Outcome: outcomeOf(d.Allow, d.ReportOnly), Rule: d.Rule, Reason: d.Reason, Mode: d.Mode}
	if verdict.Error, err = excuse(err); err != nil {
		return err
	}
	verdict.Headers = each(d.Inject.Headers(), func(h policy.Header) string { return h.Name })
	return v.fragment(web.VerdictPart(verdict))
}

func outcomeOf(allowed, reportOnly bool) string {
	switch {
	case reportOnly:
		return "reported"
	case allowed:
		return "allowed"
	}
	return "denied"
}
