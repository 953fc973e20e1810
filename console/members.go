package console

import (
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/web"
	"paddock/web/account"
)

func (s *server) memberRoutes() {
	s.team("GET /members", members.Viewer, s.showMembers)
	s.team("POST /members/{member}/role", members.Admin, s.setRole).orShow(s.showMembers)
	s.team("POST /members/{member}/remove", members.Admin, s.removeMember).orShow(s.showMembers)
	s.team("POST /invitations", members.Admin, s.invite).orShow(s.showMembers)
	s.team("POST /invitations/{invitation}/withdraw", members.Admin, s.withdraw).orShow(s.showMembers)
}

var roleHints = map[members.Role]string{
	members.Viewer:    "Sees sandboxes and usage",
	members.Developer: "Also runs sandboxes, builds templates and sets secrets",
	members.Admin:     "Also manages egress, keys, members and billing",
	members.Owner:     "Also manages owners, and can close the team",
}

// roleOptions returns the roles up to highest.
func roleOptions(highest members.Role) (options []web.Option) {
	for _, role := range members.Roles()[:highest.Rank()] {
		options = append(options, web.Option{Value: string(role), Label: string(role), Hint: roleHints[role]})
	}
	return options
}

func (s *server) showMembers(v *visit) error {
	all, err := s.Members.List(v.ctx, v.caller)
	if err != nil {
		return err
	}
	view := account.MembersView{Manages: v.access.Role.AtLeast(members.Admin), Roles: roleOptions(v.access.Role), Invite: v.formAt(v.path("/invitations"))}
	if view.Invite.Error == "" {
		view.Error = v.form().Error
	}
	for _, member := range all {
		view.Members = append(view.Members, account.Member{
			ID: string(member.ID), Name: member.Name, Email: member.Email, Role: string(member.Role), Password: member.HasAccount, SSO: member.SSO,
			JoinedAt: member.CreatedAt, You: member.ID == v.caller.Member, Editable: view.Manages && v.access.Role.AtLeast(member.Role),
		})
	}
	if view.Manages {
		invitations, err := s.Members.Invitations(v.ctx, v.caller)
		if err != nil {
			return err
		}
		for _, open := range invitations {
			view.Invitations = append(view.Invitations, account.OpenInvitation{ID: string(open.ID), Email: open.Email, Role: string(open.Role), ExpiresAt: open.ExpiresAt})
		}
	}
	return v.page(account.Members(view))
}

func (s *server) setRole(v *visit) error {
	if err := s.Members.SetRole(v.ctx, v.caller, id.Member(v.param("member")), members.Role(v.value("role"))); err != nil {
		return err
	}
	return v.done(v.path("/members"), "The role is changed.")
}

func (s *server) removeMember(v *visit) error {
	if err := s.Members.Remove(v.ctx, v.caller, id.Member(v.param("member"))); err != nil {
		return err
	}
	return v.done(v.path("/members"), "The member is removed, and their personal keys are revoked.")
}

func (s *server) invite(v *visit) error {
	if err := s.Members.Invite(v.ctx, v.caller, v.value("email"), members.Role(v.value("role"))); err != nil {
		return err
	}
	if s.MailIsPrinted {
		return v.done(v.path("/members"), "The invitation is printed in the terminal of paddock dev.")
	}
	return v.done(v.path("/members"), "The invitation is on its way.")
}

func (s *server) withdraw(v *visit) error {
	if err := s.Members.Withdraw(v.ctx, v.caller, id.Invitation(v.param("invitation"))); err != nil {
		return err
	}
	return v.done(v.path("/members"), "The invitation is withdrawn.")
}
