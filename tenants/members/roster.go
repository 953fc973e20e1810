package members

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/keys"
	"paddock/tenants/members/internal/queries"
)

// Member is someone in a team.
type Member struct {
	ID          id.Member
	Email, Name string
	Role        Role
	HasAccount  bool // can sign in with a password
	SSO         bool // is a user of the team's provider
	CreatedAt   time.Time
}

// List returns the team's members, by name, to any of them.
func (s *Service) List(ctx context.Context, caller tenants.Caller) (found []Member, err error) {
	err = s.run(ctx, caller, Viewer, "member.list", "", func(tx pgx.Tx, _ queries.Member) error {
		rows, err := queries.New(tx).ListMembers(ctx)
		for _, row := range rows {
			found = append(found, Member{
				ID: row.ID, Email: row.Email, Name: row.Name, Role: Role(row.Role),
				HasAccount: row.PersonID != "", SSO: row.SsoIssuer != "", CreatedAt: row.CreatedAt,
			})
		}
		return err
	})
	return found, err
}

// Emails returns the addresses of those of the team's members, past ones too, that are asked for.
func (s *Service) Emails(ctx context.Context, caller tenants.Caller, asked []id.Member) (map[id.Member]string, error) {
	ids := make([]string, len(asked))
	for i, member := range asked {
		ids[i] = string(member)
	}
	emails := map[id.Member]string{}
	return emails, s.run(ctx, caller, Viewer, "member.list", "", func(tx pgx.Tx, _ queries.Member) error {
		rows, err := queries.New(tx).MemberEmails(ctx, ids)
		for _, row := range rows {
			emails[row.ID] = row.Email
		}
		return err
	})
}

// SetRole needs an admin, or an owner to make or unmake an owner. It revokes the
// member's personal keys that have a scope which the new role lacks.
func (s *Service) SetRole(ctx context.Context, caller tenants.Caller, member id.Member, role Role) error {
	const action = "member.set_role"
	return s.run(ctx, caller, Admin, action, string(member), func(tx pgx.Tx, me queries.Member) error {
		if err := mayGrant(me, role); err != nil {
			return err
		}
		target, err := release(ctx, queries.New(tx), me, member, role)
		if err != nil {
			return err
		}
		if role == Owner && target.PersonID == "" {
			return fault.New(fault.Conflict, "owner_needs_password",
				"an owner needs a password, as the way back in if single sign-on fails: invite %s as an owner instead", target.Email)
		}
		return changeRole(ctx, tx, caller, target, role)
	})
}

func mayGrant(me queries.Member, role Role) error {
	if err := role.Check(); err != nil {
		return err
	}
	return Role(me.Role).Needs(role)
}

func changeRole(ctx context.Context, tx pgx.Tx, by tenants.Caller, target queries.Member, role Role) error {
	q := queries.New(tx)
	if err := q.SetRole(ctx, queries.SetRoleParams{ID: target.ID, Role: string(role)}); err != nil {
		return err
	}
	return withdraw(ctx, tx, by, target, role, audit.Entry{Action: "member.set_role", Target: target.Email + " as " + string(role)})
}

// withdraw ends the keys and invitations that a member could not have made with a role, or with none.
func withdraw(ctx context.Context, tx pgx.Tx, by tenants.Caller, member queries.Member, role Role, entry audit.Entry) error {
	grantable := []string{}
	for _, r := range Roles() {
		if role.AtLeast(Admin) && role.AtLeast(r) {
			grantable = append(grantable, string(r))
		}
	}
	if err := queries.New(tx).WithdrawInvitations(ctx, queries.WithdrawInvitationsParams{MemberID: member.ID, Keep: grantable}); err != nil {
		return err
	}
	if err := keys.RevokeBeyond(ctx, tx, by, member.ID, role.Scopes()); err != nil {
		return err
	}
	return audit.Append(ctx, tx, by, entry)
}

// release returns a member whom me may move to another role, or to none. A team always keeps an owner.
func release(ctx context.Context, q *queries.Queries, me queries.Member, member id.Member, to Role) (queries.Member, error) {
	if !member.Valid() {
		return queries.Member{}, fault.Missing("member")
	}
	target, err := q.GetMember(ctx, member)
	if err != nil {
		return target, orElse(err, fault.Missing("member"))
	}
	if err := Role(me.Role).Needs(Role(target.Role)); err != nil || Role(target.Role) != Owner || to == Owner {
		return target, err
	}
	owners, err := q.OwnerEmails(ctx, me.TenantID)
	if err == nil && len(owners) == 1 {
		err = fault.New(fault.Conflict, "last_owner", "a team keeps at least one owner: make someone else an owner first")
	}
	return target, err
}

// Remove ends a membership at once, with its personal keys, its invitations and what it has open.
// Anyone may leave; removing another needs an admin, or an owner for an owner.
func (s *Service) Remove(ctx context.Context, caller tenants.Caller, member id.Member) error {
	const action = "member.remove"
	least := Admin
	if member == caller.Member {
		least = Viewer
	}
	err := s.run(ctx, caller, least, action, string(member), func(tx pgx.Tx, me queries.Member) error {
		q := queries.New(tx)
		target, err := release(ctx, q, me, member, "")
		if err != nil {
			return err
		}
		if err := q.RemoveMember(ctx, queries.RemoveMemberParams{ID: member, Email: target.Email}); err != nil {
			return err
		}
		return withdraw(ctx, tx, caller, target, "", audit.Entry{Action: action, Target: target.Email})
	})
	if err == nil {
		s.config.Standing.MemberRemoved(member)
	}
	return err
}
