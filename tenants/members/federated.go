package members

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members/internal/queries"
)

// Identity is a user whom a team's provider has vouched for, to that team alone.
type Identity struct {
	Team            id.Tenant
	Issuer, Subject string // who it is
	Email, Name     string // what it is called
	Role            Role   // for a new member; empty if the team's rules give none
	// Managed says that Role also replaces a present member's, unless that is an owner.
	Managed bool
	// Connect is a member who, signed in with a password, asked to be known by this identity too.
	Connect id.Member
}

// SignInFederated starts a sign-in that opens one team, joining it if need be. It never reads
// or changes an account, and finds a member by (issuer, subject), never by address.
func (s *Service) SignInFederated(ctx context.Context, from Client, who Identity) (ticket Ticket, err error) {
	const action = "member.sign_in"
	err = s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		if err := q.LockTeam(ctx, string(who.Team)); err != nil {
			return err
		}
		member, err := q.MemberByIdentity(ctx, queries.MemberByIdentityParams{TenantID: who.Team, SsoIssuer: who.Issuer, SsoSubject: who.Subject})
		switch unknown := errors.Is(err, pgx.ErrNoRows); {
		case unknown && who.Connect != "":
			member, err = connect(ctx, tx, from, who)
		case unknown:
			member, err = joinFederated(ctx, tx, from, who)
		case err == nil && who.Connect != "" && who.Connect != member.ID:
			err = fault.New(fault.Conflict, "identity_taken", "that user of the provider is another member of this team already")
		}
		if err != nil {
			return err
		}
		if who.Managed && Role(member.Role) != Owner && Role(member.Role) != who.Role {
			if who.Role == "" {
				return errNoGroup()
			}
			if err := changeRole(ctx, tx, tenants.System(who.Team), member, who.Role); err != nil {
				return err
			}
		}
		if ticket, err = startSignIn(ctx, q, from, "", member.ID); err != nil {
			return err
		}
		ticket.Team = who.Team
		return audit.Append(ctx, tx, from.as(member), audit.Entry{Action: action, Target: member.Email})
	})
	stranger := tenants.System(who.Team)
	stranger.IP, stranger.Request = from.IP, from.Request
	return ticket, s.config.Audit.Refused(ctx, stranger, action, who.Email, err)
}

func errNoGroup() error {
	return fault.New(fault.Forbidden, "no_group", "you are in none of the groups that this team admits")
}

func connect(ctx context.Context, tx pgx.Tx, from Client, who Identity) (queries.Member, error) {
	member, err := queries.New(tx).ConnectMember(ctx, queries.ConnectMemberParams{
		ID: who.Connect, TenantID: who.Team, Email: who.Email, SsoIssuer: who.Issuer, SsoSubject: who.Subject,
	})
	if err != nil {
		return member, orElse(err, fault.New(fault.Conflict, "wrong_address", "the provider knows you as %s, which is not your address in this team", who.Email))
	}
	return member, audit.Append(ctx, tx, from.as(member), audit.Entry{Action: "member.connect", Target: member.Email})
}

func joinFederated(ctx context.Context, tx pgx.Tx, from Client, who Identity) (none queries.Member, _ error) {
	q := queries.New(tx)
	past, err := q.History(ctx, queries.HistoryParams{TenantID: who.Team, Email: who.Email, SsoIssuer: who.Issuer, SsoSubject: who.Subject})
	if err != nil {
		return none, err
	}
	invited, err := q.UseInvitationFor(ctx, queries.UseInvitationForParams{TenantID: who.Team, Email: who.Email})
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return none, err
	}
	role := cmp.Or(Role(invited), who.Role)
	switch {
	case past.HasAccount:
		return none, fault.New(fault.Conflict, "address_in_use",
			"%s is a member with a password: sign in with it once, and connect single sign-on under Settings", who.Email)
	case past.Present:
		return none, fault.New(fault.Conflict, "address_in_use",
			"another user of the provider is a member as %s: ask an admin to remove that member and invite you", who.Email)
	case past.Removed && invited == "":
		return none, fault.New(fault.Forbidden, "member_removed", "you were removed from this team: ask an admin for an invitation")
	case role == "":
		return none, errNoGroup()
	}
	member, err := join(ctx, q, queries.InsertMemberParams{
		ID: id.New[id.Member](), TenantID: who.Team, SsoIssuer: who.Issuer, SsoSubject: who.Subject,
		Email: who.Email, Name: who.Name, Role: string(role),
	})
	if err != nil {
		return none, err
	}
	return member, audit.Append(ctx, tx, from.as(member), audit.Entry{Action: "member.join", Target: who.Email + " as " + string(role)})
}
