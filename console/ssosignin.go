package console

import (
	"net/url"

	"paddock/tenants/id"
	"paddock/tenants/sso"
	"paddock/web/account"
)

func (s *server) ssoSignInRoutes() {
	s.public("GET /sso", s.showFindSSO)
	s.public("POST /sso", s.findSSO).orShow(s.showFindSSO)
	s.public("GET /sso/{team}", s.showTeamSSO)
	s.public("POST /sso/{team}", s.beginSSO).orShow(s.showTeamSSO)
	s.public("GET /sso/{team}/callback", s.finishSSO)
	s.personal("GET /sso/{team}/connect", s.showConnect)
	s.personal("POST /sso/{team}/connect", s.beginConnect).orShow(s.showConnect)
}

func ssoPath(team id.Tenant) string { return root + "/sso/" + url.PathEscape(string(team)) }

// depart sends the browser to a provider, unless there is an error.
func (v *visit) depart(departure sso.Departure, err error) error {
	if err != nil {
		return err
	}
	v.setCookie(ssoCookie, departure.Attempt, sso.AttemptLifetime)
	return v.leave(departure.URL)
}

func (s *server) showFindSSO(v *visit) error { return v.page(account.FindSSO(v.form())) }

func (s *server) findSSO(v *visit) error {
	teams, err := s.SSO.TeamsFor(v.ctx, v.from, v.value("email"))
	if err != nil {
		return err
	}
	if len(teams) == 1 {
		return v.depart(s.SSO.Begin(v.ctx, v.from, teams[0].ID, v.value("next")))
	}
	return v.offerSSO(teams...)
}

// showTeamSSO asks for a click, so that no link can swap a browser's sign-in for one of another's choosing.
func (s *server) showTeamSSO(v *visit) error {
	team, err := s.SSO.Team(v.ctx, id.Tenant(v.param("team")))
	if err != nil {
		return err
	}
	return v.offerSSO(team)
}

func (v *visit) offerSSO(teams ...sso.Team) error {
	var doors []account.Door
	for _, team := range teams {
		doors = append(doors, account.Door{Team: team.Name, Path: ssoPath(team.ID)})
	}
	return v.page(account.ChooseSSO(v.form(), doors))
}

func (s *server) beginSSO(v *visit) error {
	return v.depart(s.SSO.Begin(v.ctx, v.from, id.Tenant(v.param("team")), v.value("next")))
}

func (s *server) finishSSO(v *visit) error {
	team := id.Tenant(v.param("team"))
	arrival, err := s.SSO.Finish(v.ctx, v.from, team, v.takeCookie(ssoCookie), v.r.Form)
	switch {
	case arrival.Test:
		return v.showTest(team, arrival, err)
	case err != nil:
		return err
	}
	return s.welcome(v, arrival.Ticket, arrival.Next, "")
}

func (s *server) showConnect(v *visit) error {
	access, err := s.Members.Open(v.ctx, v.who, id.Tenant(v.param("team")))
	if err != nil {
		return err
	}
	return v.page(account.ConnectSSO(v.form(), account.Door{Team: access.Name, Path: ssoPath(access.ID) + "/connect"}, v.who.Email, access.NeedsSSO))
}

func (s *server) beginConnect(v *visit) error {
	return v.depart(s.SSO.BeginConnect(v.ctx, v.from, v.who, id.Tenant(v.param("team"))))
}
