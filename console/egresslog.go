package console

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"

	"paddock/egress/egresslog"
	"paddock/egress/spool"
	"paddock/fleet"
	"paddock/fleet/outbound"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/web"
)

func (s *server) egressLogRoutes() {
	s.team("GET /egress/log", members.Viewer, s.showEgressLog)
	s.team("GET /egress/log/{sandbox}/{entry}", members.Admin, s.showAmendment)
	s.team("POST /egress/log/{sandbox}/{entry}", members.Admin, s.amend).orShow(s.showAmendment)
	s.team("GET /sandboxes/{sandbox}/egress", members.Viewer, s.showSandboxEgress)
	s.team("POST /sandboxes/{sandbox}/egress", members.Developer, s.changeProfile).orShow(s.showSandboxEgress)
}

func (s *server) showEgressLog(v *visit) error {
	log, err := s.readEgressLog(v, v.path("/egress/log"), id.Sandbox(v.text("sandbox")))
	if err != nil {
		return err
	}
	return v.page(web.EgressLogPage(log))
}

func (s *server) readEgressLog(v *visit, path string, sandbox id.Sandbox) (web.EgressLog, error) {
	var page tenants.Page[egresslog.Entry]
	var err error = fault.Invalidf("give all of a sandbox's ID: sb and 20 letters and digits")
	if sandbox == "" || sandbox.Valid() {
		filter := egresslog.Filter{Sandbox: sandbox, Subject: v.text("subject"), Host: v.text("host"), Decision: spool.Decision(v.text("decision"))}
		page, err = s.Outbound.Log.Recent(v.ctx, v.caller, filter, v.pageRequest())
	}
	form, err := v.filter(err)
	return web.EgressLog{
		Path: path, Filter: form, Filtered: v.text("decision")+v.text("host")+v.text("sandbox")+v.text("subject") != "",
		Rows: each(page.Items, egressRow), Paging: v.paging(path, page.Next), MayAmend: v.caller.Has(tenants.EgressWrite),
	}, err
}

func egressRow(e egresslog.Entry) web.EgressRow {
	row := web.EgressRow{
		ID: e.ID, Sandbox: string(e.Sandbox), Time: e.Time, Outcome: outcomeOf(e.Decision == spool.Allow, e.ReportOnly),
		Verb: cmp.Or(e.Method, strings.ToUpper(string(e.Kind))), Host: e.Host, Path: e.Path,
		Profile: e.Profile, Rule: e.Rule, Reason: e.Reason, Secrets: e.Secrets, Dropped: e.Dropped,
	}
	if e.Port != 0 && e.Port != 443 {
		row.Host = net.JoinHostPort(e.Host, strconv.Itoa(e.Port))
	}
	switch size := web.Bytes(e.BytesSent) + " up, " + web.Bytes(e.BytesReceived) + " down"; {
	case e.Decision == spool.Deny, e.Kind == spool.DNS:
		row.Result = e.Reason
	case e.Pending:
		row.Result = "in progress"
	case e.Status != 0:
		row.Result = fmt.Sprintf("%d, %s", e.Status, size)
	default:
		row.Result = size
	}
	return row
}

func (s *server) showSandboxEgress(v *visit) error {
	sb, view, err := s.openTab(v, web.TabEgress)
	if err != nil {
		return err
	}
	rules := web.SandboxEgress{Profile: sb.Egress.Profile}
	if sb.Egress.Own != nil {
		rules.Own = rulesText(*sb.Egress.Own)
	}
	if rules.Profiles, err = s.profileOptions(v); err != nil {
		return err
	}
	log, err := s.readEgressLog(v, v.tabPath(web.TabEgress), sb.ID)
	if err != nil {
		return err
	}
	return v.page(web.SandboxEgressPage(view, rules, log))
}

func (s *server) changeProfile(v *visit) error {
	if _, err := s.Fleet.Update(v.ctx, v.caller, v.sandbox(), fleet.Change{Egress: fleet.EgressChoice{Profile: v.value("profile")}}); err != nil {
		return err
	}
	return v.done(v.tabPath(web.TabEgress), "The profile is in force.")
}

func (v *visit) denial() outbound.Denial {
	return outbound.Denial{Sandbox: v.sandbox(), Entry: v.param("entry"), WholeHost: v.value("whole_host") != ""}
}

func (s *server) showAmendment(v *visit) error {
	a, err := s.Outbound.Propose(v.ctx, v.caller, v.denial())
	view := web.Amendment{Entry: egressRow(a.Entry)}
	if fault.Is(err, fault.Conflict) {
		view.Obstacle = fault.From(err).Message
		return v.page(web.AmendmentPage(view))
	} else if err != nil {
		return err
	}
	view.Refusal, view.Fingerprint = v.refusal(), a.Fingerprint
	view.HasBreadth, view.WholeHost = a.Entry.Kind == spool.HTTP, v.denial().WholeHost
	// A sandbox that moves to a profile gets all of it, so all of it is shown.
	view.Diff = diff(rulesText(a.Before), rulesText(a.After), a.Builtin != "")
	view.Title, view.Effects = describeAmendment(a)
	if a.MayDefault {
		view.Default = a.Profile
	}
	return v.page(web.AmendmentPage(view))
}

func describeAmendment(a outbound.Amendment) (title string, effects []string) {
	switch {
	case a.Profile == "":
		return "The sandbox's own rules", []string{"No other sandbox is affected."}
	case a.Creates:
		title = "A new profile, " + a.Profile
		effects = []string{fmt.Sprintf("The profile %s is built in and cannot change, so %s begins as a copy of it.", a.Builtin, a.Profile)}
	default:
		title = "The profile " + a.Profile
		effects = []string{"Every sandbox that has this profile gets these rules at once."}
	}
	if a.Moves {
		effects = append(effects, fmt.Sprintf("The sandbox moves from %s to %s.", a.Builtin, a.Profile))
	}
	if a.Entry.Kind == spool.DNS {
		effects = append(effects, "Only the name was looked up, so the rule allows any request to it on ports 80 and 443.")
	}
	return title, effects
}

func (s *server) amend(v *visit) error {
	a, err := s.Outbound.Amend(v.ctx, v.caller, v.denial(), v.value("fingerprint"), v.value("as_default") != "")
	switch {
	case err != nil:
		return err
	case a.Profile == "":
		return v.done(v.tabPath(web.TabEgress), "The rule is in force.")
	}
	return v.done(v.path("/egress/profiles/"+a.Profile), "The rule is in force.")
}
