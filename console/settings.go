package console

import (
	"slices"

	"paddock/tenants/fault"
	"paddock/tenants/members"
	"paddock/web/account"
)

func (s *server) settingsRoutes() {
	s.team("GET /settings", members.Viewer, s.showSettings)
	s.team("POST /settings/name", members.Admin, s.renameTeam).orShow(s.showSettings)
	s.team("POST /settings/leave", members.Viewer, s.leaveTeam).orShow(s.showSettings)
	s.team("POST /settings/close", members.Owner, s.closeTeam).orShow(s.showSettings)
}

func (s *server) showSettings(v *visit) error {
	view := account.SettingsView{
		ID: string(v.access.ID), Name: v.access.Name, Plan: string(v.access.Plan), Role: string(v.access.Role),
		MayRename: v.access.Role.AtLeast(members.Admin), MayClose: v.access.Role.AtLeast(members.Owner), NameForm: v.formAt(v.path("/settings/name")),
	}
	if view.NameForm.Error == "" {
		view.Error = v.form().Error
	}
	switch _, err := s.SSO.Team(v.ctx, v.access.ID); {
	case fault.Is(err, fault.NotFound):
	case err != nil:
		return err
	case v.who.Person != "":
		all, err := s.Members.List(v.ctx, v.caller)
		if err != nil {
			return err
		}
		view.ConnectPath = ssoPath(v.access.ID) + "/connect"
		view.Connected = slices.ContainsFunc(all, func(m members.Member) bool { return m.ID == v.caller.Member && m.SSO })
	}
	return v.page(account.Settings(view))
}

func (s *server) renameTeam(v *visit) error {
	if err := s.Members.RenameTeam(v.ctx, v.caller, v.value("name")); err != nil {
		return err
	}
	return v.done(v.path("/settings"), "The team's name is saved.")
}

func (s *server) leaveTeam(v *visit) error {
	if err := s.Members.Remove(v.ctx, v.caller, v.caller.Member); err != nil {
		return err
	}
	return v.done(root+"/teams", "You have left "+v.access.Name+".")
}

func (s *server) closeTeam(v *visit) error {
	if v.value("confirm") != v.access.Name {
		return fault.Invalidf("the team was not closed: type its name to confirm")
	}
	if err := s.Closing.Close(v.ctx, v.caller); err != nil {
		return err
	}
	return v.done(root+"/teams", "The team "+v.access.Name+" is closed, and all that it had is being deleted.")
}
