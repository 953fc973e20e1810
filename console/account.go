package console

import (
	"cmp"
	"strings"

	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/web/account"
)

const accountPath = root + "/account"

func (s *server) accountRoutes() {
	s.personal("GET /", s.home)
	s.personal("GET /teams", s.showTeams)
	s.personal("POST /teams", s.createTeam).orShow(s.showTeams)
	s.personal("GET /account", s.showAccount)
	s.personal("POST /account/name", s.rename).orShow(s.showAccount)
	s.personal("POST /account/password", s.changePassword).orShow(s.showAccount)
	s.personal("POST /account/sign-ins/{signin}/end", s.endSignIn)
}

func (s *server) home(v *visit) error {
	teams, err := s.Members.Teams(v.ctx, v.who)
	if err != nil {
		return err
	}
	if len(teams) == 0 {
		return v.done(root+"/teams", "")
	}
	return v.done(teamPath(v.lastTeam(teams).ID, ""), "")
}

func (s *server) showTeams(v *visit) error {
	teams, err := s.Members.Teams(v.ctx, v.who)
	if err != nil {
		return err
	}
	view := account.TeamsView{Form: v.form()}
	if refusal := s.Members.MayCreateTeam(v.who); refusal != nil {
		view.CannotCreate = refusal.Error()
	}
	for _, team := range teams {
		view.Teams = append(view.Teams, account.Team{TeamLink: teamLink(team), Plan: string(team.Plan)})
	}
	return v.page(account.Teams(view))
}

func (s *server) createTeam(v *visit) error {
	team, err := s.Members.CreateTeam(v.ctx, v.from, v.who, v.value("name"))
	if err != nil {
		return err
	}
	return v.done(teamPath(team, ""), "The team is ready.")
}

func (s *server) showAccount(v *visit) error {
	sessions, err := s.Members.Sessions(v.ctx, v.who)
	if err != nil {
		return err
	}
	view := account.AccountView{
		Name: v.who.Name, Email: v.who.Email, HasAccount: v.who.Person != "", HasPassword: v.who.HasPassword, PasswordChars: members.MinPasswordChars,
		NameForm: v.formAt(accountPath + "/name"), PasswordForm: v.formAt(accountPath + "/password"),
	}
	for _, session := range sessions {
		view.SignIns = append(view.SignIns, account.Session{
			ID: string(session.ID), Device: device(session.UserAgent), IP: session.IP, SSO: session.SSO, Current: session.ID == v.who.ID,
			CreatedAt: session.CreatedAt, SeenAt: session.SeenAt,
		})
	}
	return v.page(account.Account(view))
}

// The marks in a User-Agent, in order: each browser also claims to be those after it.
var (
	browserMarks = [][2]string{{"Edg", "Edge"}, {"OPR/", "Opera"}, {"Firefox/", "Firefox"}, {"FxiOS/", "Firefox"}, {"Chrome/", "Chrome"}, {"CriOS/", "Chrome"}, {"Safari/", "Safari"}}
	systemMarks  = [][2]string{{"iPhone", "iPhone"}, {"iPad", "iPad"}, {"Android", "Android"}, {"Windows", "Windows"}, {"Mac OS", "macOS"}, {"CrOS", "ChromeOS"}, {"Linux", "Linux"}}
)

func device(userAgent string) string {
	var names []string
	for _, marks := range [][][2]string{browserMarks, systemMarks} {
		for _, mark := range marks {
			if strings.Contains(userAgent, mark[0]) {
				names = append(names, mark[1])
				break
			}
		}
	}
	return cmp.Or(strings.Join(names, " on "), userAgent, "Unknown")
}

func (s *server) rename(v *visit) error {
	if err := s.Members.Rename(v.ctx, v.who, v.value("name")); err != nil {
		return err
	}
	return v.done(accountPath, "Your name is saved.")
}

func (s *server) changePassword(v *visit) error {
	if err := s.Members.ChangePassword(v.ctx, v.from, v.who, v.value("current"), v.value("password")); err != nil {
		return err
	}
	return v.done(accountPath, "Your password is changed, and your other sign-ins have ended.")
}

func (s *server) endSignIn(v *visit) error {
	if err := s.Members.EndSignIn(v.ctx, v.who, id.SignIn(v.param("signin"))); err != nil {
		return err
	}
	return v.done(accountPath, "That sign-in has ended.")
}
