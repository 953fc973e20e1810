package members

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/mail"
	"paddock/tenants/members/internal/queries"
)

// InvitationLifetime is how long an invitation's link works.
const InvitationLifetime = 7 * 24 * time.Hour

const inviteAction = "member.invite"

// Invitation is an offer to join a team.
type Invitation struct {
	ID        id.Invitation
	Email     string
	Role      Role
	ExpiresAt time.Time
}

// Offer is an invitation, as the holder of its link sees it.
type Offer struct {
	Team       Team
	Email      string
	HasAccount bool
	SSO        bool // the team has a provider that would take this address
}

// Invite mails a link, in place of any earlier one to that address. The link proves
// the address, so the sender never sees it. It needs an admin, or an owner to invite an owner.
func (s *Service) Invite(ctx context.Context, caller tenants.Caller, email string, role Role) error {
	if err := s.Require(ctx, caller, Admin, inviteAction, email); err != nil {
		return err
	}
	if err := s.needMail(); err != nil {
		return err
	}
	if err := s.Take(ctx, invitationsByTeam, string(caller.Tenant)); err != nil {
		return err
	}
	return s.run(ctx, caller, Admin, inviteAction, email, func(tx pgx.Tx, me queries.Member) error {
		if err := mayGrant(me, role); err != nil {
			return err
		}
		team, err := queries.New(tx).TeamName(ctx, caller.Tenant)
		if err != nil {
			return err
		}
		to, token, err := invite(ctx, tx, caller, email, role)
		if err != nil {
			return err
		}
		return s.config.Mail.Send(ctx, tx, caller.Tenant, mail.Message{
			To: to, Subject: "You are invited to a team on Paddock",
			Body: fmt.Sprintf("%s invites you to the team %q, with the role %s.\nThis link works once, within 7 days.\n\n%s\n",
				me.Email, team, role, s.config.PublicURL+InvitationPath+token),
		})
	})
}

func invite(ctx context.Context, tx pgx.Tx, by tenants.Caller, email string, role Role) (to, token string, err error) {
	if to, err = NormalEmail(email); err != nil {
		return "", "", err
	}
	q := queries.New(tx)
	switch room, err := q.Room(ctx, queries.RoomParams{TenantID: by.Tenant, Email: to}); {
	case err != nil:
		return "", "", err
	case room.HasAccount:
		return "", "", fault.New(fault.Conflict, "already_member", "%s is a member already", to)
	case room.Invitations >= MaxInvitations:
		return "", "", fault.New(fault.Conflict, "too_many_invitations", "a team may have %d open invitations: withdraw some first", MaxInvitations)
	}
	token, hash := newToken()
	err = q.PutInvitation(ctx, queries.PutInvitationParams{
		ID: id.New[id.Invitation](), TenantID: by.Tenant, Email: to, Role: string(role), Hash: hash, MemberID: by.Member,
		Seconds: InvitationLifetime.Seconds(),
	})
	if err != nil {
		return "", "", err
	}
	return to, token, audit.Append(ctx, tx, by, audit.Entry{Action: inviteAction, Target: to + " as " + string(role)})
}

// Invitations lists the open ones, to an admin.
func (s *Service) Invitations(ctx context.Context, caller tenants.Caller) (found []Invitation, err error) {
	err = s.run(ctx, caller, Admin, "invitation.list", "", func(tx pgx.Tx, _ queries.Member) error {
		rows, err := queries.New(tx).ListInvitations(ctx)
		for _, row := range rows {
			found = append(found, Invitation{ID: row.ID, Email: row.Email, Role: Role(row.Role), ExpiresAt: row.ExpiresAt})
		}
		return err
	})
	return found, err
}

// Withdraw ends an invitation. It needs an admin.
func (s *Service) Withdraw(ctx context.Context, caller tenants.Caller, invitation id.Invitation) error {
	const action = "invitation.withdraw"
	return s.run(ctx, caller, Admin, action, string(invitation), func(tx pgx.Tx, _ queries.Member) error {
		if !invitation.Valid() {
			return fault.Missing("invitation")
		}
		row, err := queries.New(tx).DeleteInvitation(ctx, invitation)
		if err != nil {
			return orElse(err, fault.Missing("invitation"))
		}
		return audit.Append(ctx, tx, caller, audit.Entry{Action: action, Target: row.Email})
	})
}

// Offer describes the invitation behind a link, and leaves it open.
func (s *Service) Offer(ctx context.Context, token string) (Offer, error) {
	row, err := s.system().FindInvitation(ctx, hashOf(token))
	if err != nil {
		return Offer{}, orElse(err, errDeadLink())
	}
	return Offer{Team: Team{ID: row.TenantID, Name: row.Name, Role: Role(row.Role)}, Email: row.Email, HasAccount: row.HasAccount, SSO: row.Sso}, nil
}

// Accept joins a team as someone who is signed in with the invited address.
func (s *Service) Accept(ctx context.Context, from Client, who SignIn, token string) (id.Tenant, error) {
	offer, err := s.Offer(ctx, token)
	if err != nil {
		return "", err
	}
	if who.Person == "" || who.Email != offer.Email {
		return "", fault.New(fault.Forbidden, "wrong_account", "this invitation is for %s: sign in with that address and its password", offer.Email)
	}
	return offer.Team.ID, s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		return accept(ctx, tx, from, queries.Person{ID: who.Person, Email: who.Email, Name: who.Name}, offer.Team.ID, token)
	})
}

// AcceptAsNew makes an account for the invited address, joins the team, and signs in. It works while sign-up is closed.
func (s *Service) AcceptAsNew(ctx context.Context, from Client, token string, profile Profile) (ticket Ticket, err error) {
	offer, err := s.Offer(ctx, token)
	if err != nil {
		return Ticket{}, err
	}
	if offer.HasAccount {
		return Ticket{}, errHasAccount()
	}
	account, err := s.prepareAccount(ctx, offer.Email, profile)
	if err != nil {
		return Ticket{}, err
	}
	err = s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		person, err := q.InsertPerson(ctx, account)
		if err != nil {
			return orElse(err, errHasAccount())
		}
		if ticket, err = startSignIn(ctx, q, from, person.ID, ""); err != nil {
			return err
		}
		ticket.Team = offer.Team.ID
		return accept(ctx, tx, from, person, offer.Team.ID, token)
	})
	return ticket, err
}

func accept(ctx context.Context, tx pgx.Tx, from Client, person queries.Person, team id.Tenant, token string) error {
	q := queries.New(tx)
	if err := q.LockTeam(ctx, string(team)); err != nil {
		return err
	}
	role, err := q.UseInvitation(ctx, hashOf(token))
	if err != nil {
		return orElse(err, errDeadLink())
	}
	// A member whom only the provider knew gains a password. The provider's word was never proof of the
	// address, so its user is disconnected, and their keys end, until this person connects it.
	member, err := q.AdoptMember(ctx, queries.AdoptMemberParams{TenantID: team, Email: person.Email, PersonID: person.ID, Role: role})
	if errors.Is(err, pgx.ErrNoRows) {
		member, err = join(ctx, q, membership(team, person, Role(role)))
	}
	if err != nil {
		return err
	}
	return withdraw(ctx, tx, from.as(member), member, "", audit.Entry{Action: "member.join", Target: person.Email + " as " + role})
}

// join adds a member to a team whose lock is held.
func join(ctx context.Context, q *queries.Queries, member queries.InsertMemberParams) (none queries.Member, _ error) {
	switch room, err := q.Room(ctx, queries.RoomParams{TenantID: member.TenantID, Email: member.Email}); {
	case err != nil:
		return none, err
	case room.HasAccount:
		return none, fault.New(fault.Conflict, "already_member", "%s is a member already", member.Email)
	case room.Members >= MaxMembers:
		return none, fault.New(fault.Conflict, "too_many_members", "this team has %d members, which is the limit", MaxMembers)
	}
	return q.InsertMember(ctx, member)
}
