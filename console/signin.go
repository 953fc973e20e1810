package console

import (
	"cmp"

	"paddock/tenants/fault"
	"paddock/tenants/members"
	"paddock/web/account"
)

func (s *server) signInRoutes() {
	s.public("GET /sign-in", s.showSignIn)
	s.public("POST /sign-in", s.signIn).orShow(s.showSignIn)
	s.public("GET /enter", s.enter)
	s.personal("POST /sign-out", s.signOut)

	s.public("GET /sign-up", s.showSignUp)
	s.public("POST /sign-up", s.beginSignUp).orShow(s.showSignUp)
	s.public("GET /verify", s.showVerify)
	s.public("POST /verify", s.finishSignUp).orShow(s.showVerify)

	s.public("GET /forgot", s.showForgot)
	s.public("POST /forgot", s.beginReset).orShow(s.showForgot)
	s.public("GET /reset", s.showReset)
	s.public("POST /reset", s.finishReset).orShow(s.showReset)

	s.public("GET /invitation", s.showInvitation)
	s.public("POST /invitation", s.acceptAsNew).orShow(s.showInvitation)
	s.personal("POST /invitation/accept", s.accept).orShow(s.showInvitation)
}

// holder returns who is signed in, if anyone is, for a public route.
func (s *server) holder(v *visit) (members.SignIn, error) {
	who, err := s.Members.Authenticate(v.ctx, v.cookie(signInCookie))
	if fault.Is(err, fault.Unauthenticated) {
		return members.SignIn{}, nil
	}
	return who, err
}

// welcome gives the browser a new sign-in, in place of any that it had.
func (s *server) welcome(v *visit, ticket members.Ticket, next, notice string) error {
	former, err := s.holder(v)
	if former.ID != "" {
		err = s.Members.EndSignIn(v.ctx, former, former.ID)
	}
	if err != nil {
		return err
	}
	v.setCookie(signInCookie, ticket.Token, members.SignInLifetime)
	if ticket.Team != "" {
		next = cmp.Or(next, teamPath(ticket.Team, ""))
	}
	return v.done(next, notice)
}

func (s *server) showSignIn(v *visit) error {
	return v.page(account.SignIn(v.form(), s.Members.SignUpOpen()))
}

func (s *server) signIn(v *visit) error {
	ticket, err := s.Members.SignInWithPassword(v.ctx, v.from, v.value("email"), v.value("password"))
	if err != nil {
		return err
	}
	return s.welcome(v, ticket, v.value("next"), "")
}

// enter acts on a GET, since only the operator makes these links, and no mail scanner sees them.
func (s *server) enter(v *visit) error {
	ticket, err := s.Members.SignInWithLink(v.ctx, v.from, v.value("token"))
	if err == nil {
		return s.welcome(v, ticket, root, "")
	}
	if who, _ := s.holder(v); who.ID != "" {
		return v.done(root, "")
	}
	return err
}

func (s *server) signOut(v *visit) error {
	if err := s.Members.EndSignIn(v.ctx, v.who, v.who.ID); err != nil {
		return err
	}
	v.takeCookie(signInCookie)
	return v.done(root+"/sign-in", "You are signed out.")
}

func (s *server) showSignUp(v *visit) error {
	return v.page(account.SignUp(v.form(), s.Members.SignUpOpen()))
}

func (s *server) beginSignUp(v *visit) error {
	if err := s.Members.BeginSignUp(v.ctx, v.from, v.value("email")); err != nil {
		return err
	}
	return v.page(account.MailSent(v.value("email"), s.MailIsPrinted))
}

func (s *server) showVerify(v *visit) error {
	email, err := s.Members.LinkAddress(v.ctx, members.Verify, v.value("token"))
	if err != nil {
		return err
	}
	return v.page(account.Verify(v.form(), email, members.MinPasswordChars))
}

func (v *visit) profile() members.Profile {
	return members.Profile{Name: v.value("name"), Password: v.value("password")}
}

func (s *server) finishSignUp(v *visit) error {
	ticket, err := s.Members.FinishSignUp(v.ctx, v.from, v.value("token"), v.profile(), v.value("team"))
	if err != nil {
		return err
	}
	return s.welcome(v, ticket, "", "")
}

func (s *server) showForgot(v *visit) error { return v.page(account.Forgot(v.form())) }

func (s *server) beginReset(v *visit) error {
	if err := s.Members.BeginReset(v.ctx, v.from, v.value("email")); err != nil {
		return err
	}
	return v.page(account.MailSent(v.value("email"), s.MailIsPrinted))
}

func (s *server) showReset(v *visit) error {
	email, err := s.Members.LinkAddress(v.ctx, members.Reset, v.value("token"))
	if err != nil {
		return err
	}
	return v.page(account.Reset(v.form(), email, members.MinPasswordChars))
}

func (s *server) finishReset(v *visit) error {
	ticket, err := s.Members.FinishReset(v.ctx, v.from, v.value("token"), v.value("password"))
	if err != nil {
		return err
	}
	return s.welcome(v, ticket, root, "Your password is changed, and your other sign-ins have ended.")
}

func (s *server) showInvitation(v *visit) error {
	offer, err := s.Members.Offer(v.ctx, v.value("token"))
	if err != nil {
		return err
	}
	who, err := s.holder(v)
	if err != nil {
		return err
	}
	view := account.Offer{
		Team: offer.Team.Name, Role: string(offer.Team.Role), Email: offer.Email,
		HasAccount: offer.HasAccount, SignedIn: who.Person != "" && who.Email == offer.Email, PasswordChars: members.MinPasswordChars,
	}
	if offer.SSO {
		view.SSOPath = ssoPath(offer.Team.ID)
	}
	return v.page(account.Invitation(v.form(), view))
}

func (s *server) acceptAsNew(v *visit) error {
	ticket, err := s.Members.AcceptAsNew(v.ctx, v.from, v.value("token"), v.profile())
	if err != nil {
		return err
	}
	return s.welcome(v, ticket, "", "You have joined the team.")
}

func (s *server) accept(v *visit) error {
	team, err := s.Members.Accept(v.ctx, v.from, v.who, v.value("token"))
	if err != nil {
		return err
	}
	return v.done(teamPath(team, ""), "You have joined the team.")
}
