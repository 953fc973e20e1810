package members

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members/internal/queries"
	"paddock/tenants/quota"
)

// Team is a tenant, as one of its members sees it.
type Team struct {
	ID   id.Tenant
	Name string
	Plan tenants.Plan
	Role Role
}

// Access is what a sign-in may do in a team. While the team is frozen, or
// needs single sign-on, Caller has no scope and is refused everything.
type Access struct {
	Team
	Caller   tenants.Caller
	Holds    quota.Holds
	NeedsSSO bool
}

// Teams lists the teams that a sign-in opens, by name.
func (s *Service) Teams(ctx context.Context, who SignIn) ([]Team, error) {
	rows, err := s.system().ListTeams(ctx, queries.ListTeamsParams{PersonID: who.Person, MemberID: who.Member})
	teams := make([]Team, len(rows))
	for i, row := range rows {
		teams[i] = Team{ID: row.ID, Name: row.Name, Plan: tenants.Plan(row.Plan), Role: Role(row.Role)}
	}
	return teams, err
}

// Open returns a sign-in's access to a team. Another's team is one that does not exist.
// The front fills in the caller's IP and Request.
func (s *Service) Open(ctx context.Context, who SignIn, team id.Tenant) (Access, error) {
	if !team.Valid() {
		return Access{}, fault.Missing("team")
	}
	row, err := s.system().OpenTeam(ctx, queries.OpenTeamParams{TenantID: team, PersonID: who.Person, MemberID: who.Member})
	if err != nil {
		return Access{}, orElse(err, fault.Missing("team"))
	}
	role := Role(row.Role)
	access := Access{
		Team:   Team{ID: team, Name: row.Name, Plan: tenants.Plan(row.Plan), Role: role},
		Caller: callerOf(team, row.ID, role),
		Holds:  quota.NewHolds(row.Holds),
		// An owner's password always works: it is the way back in when the provider does not.
		NeedsSSO: row.Enforced && who.Person != "" && role != Owner,
	}
	if access.Holds.ShutOut() != nil || access.NeedsSSO {
		access.Caller.Scopes = nil
	}
	return access, nil
}

// Live returns the caller for a member who may still act. It is for standing.Checker.
func (s *Service) Live(ctx context.Context, member id.Member) (tenants.Caller, error) {
	if !member.Valid() {
		return tenants.Caller{}, errRemoved()
	}
	row, err := s.system().LiveMember(ctx, member)
	if err != nil {
		return tenants.Caller{}, orElse(err, errRemoved())
	}
	if err := quota.NewHolds(row.Holds).ShutOut(); err != nil {
		return tenants.Caller{}, err
	}
	return callerOf(row.TenantID, member, Role(row.Role)), nil
}

func errRemoved() error {
	return fault.New(fault.Unauthenticated, "member_removed", "you are no longer a member of this team")
}

func callerOf(team id.Tenant, member id.Member, role Role) tenants.Caller {
	return tenants.Caller{Tenant: team, Member: member, Actor: "member:" + string(member), Scopes: role.Scopes()}
}

func (c Client) as(member queries.Member) tenants.Caller {
	caller := callerOf(member.TenantID, member.ID, Role(member.Role))
	caller.IP, caller.Request = c.IP, c.Request
	return caller
}

// Require returns nil if the caller is, as of now, a member with at least a role. It audits a refusal.
func (s *Service) Require(ctx context.Context, caller tenants.Caller, least Role, action, target string) error {
	_, err := self(ctx, s.system(), caller, least)
	return s.config.Audit.Refused(ctx, caller, action, target, err)
}

func self(ctx context.Context, q *queries.Queries, caller tenants.Caller, least Role) (queries.Member, error) {
	if caller.Member == "" || len(caller.Scopes) == 0 {
		return queries.Member{}, fault.New(fault.Forbidden, "not_a_member", "only a member who is signed in to the team can do this")
	}
	row, err := q.GetMember(ctx, caller.Member)
	if err != nil {
		return row, orElse(err, errRemoved())
	}
	return row, Role(row.Role).Needs(least)
}

// run gives fn the team's members to itself, with the caller's role as it is under that lock, and audits a refusal.
func (s *Service) run(ctx context.Context, caller tenants.Caller, least Role, action, target string, fn func(tx pgx.Tx, me queries.Member) error) error {
	return s.config.Audit.Refused(ctx, caller, action, target, s.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		q := queries.New(tx)
		if err := q.LockTeam(ctx, string(caller.Tenant)); err != nil {
			return err
		}
		me, err := self(ctx, q, caller, least)
		if err != nil {
			return err
		}
		return fn(tx, me)
	}))
}

// MayCreateTeam returns why a sign-in cannot make a team, or nil. Closing sign-up closes this too, except to operators.
func (s *Service) MayCreateTeam(who SignIn) error {
	if s.config.SignUpClosed && !who.Operator {
		return fault.New(fault.Forbidden, "sign_up_closed", "only the operator makes teams here")
	}
	return who.NeedsAccount()
}

// CreateTeam makes a team on the free plan, with the person as its owner.
func (s *Service) CreateTeam(ctx context.Context, from Client, who SignIn, name string) (team id.Tenant, err error) {
	if err := s.MayCreateTeam(who); err != nil {
		return "", err
	}
	err = s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		person, err := q.LockPerson(ctx, who.Person)
		if err != nil {
			return err
		}
		switch owned, err := q.CountOwned(ctx, who.Person); {
		case err != nil:
			return err
		case owned >= MaxOwnedTeams:
			return fault.New(fault.Conflict, "too_many_teams", "you own %d teams, which is the limit", owned)
		}
		team, err = foundTeam(ctx, tx, from, person, name)
		return err
	})
	return team, err
}

func foundTeam(ctx context.Context, tx pgx.Tx, from Client, person queries.Person, name string) (id.Tenant, error) {
	name, err := teamName(name)
	if err != nil {
		return "", err
	}
	q := queries.New(tx)
	team, err := q.InsertTeam(ctx, queries.InsertTeamParams{ID: id.New[id.Tenant](), Name: name, Plan: string(tenants.Free)})
	if err != nil {
		return "", orElse(err, errNameTaken())
	}
	owner, err := q.InsertMember(ctx, membership(team, person, Owner))
	if err != nil {
		return "", err
	}
	return team, audit.Append(ctx, tx, from.as(owner), audit.Entry{Action: "tenant.create", Target: string(team)})
}

func membership(team id.Tenant, person queries.Person, role Role) queries.InsertMemberParams {
	return queries.InsertMemberParams{
		ID: id.New[id.Member](), TenantID: team, PersonID: person.ID, Email: person.Email, Name: person.Name, Role: string(role),
	}
}

func teamName(name string) (string, error) {
	if name = strings.TrimSpace(name); name == "" {
		return "", fault.Invalidf("enter a name for the team")
	}
	return name, tenants.CheckName("the team's name", name, directory.MaxNameBytes)
}

func errNameTaken() error {
	return fault.New(fault.Conflict, "tenant_exists", "that team name is taken: choose another")
}

// RenameTeam needs an admin.
func (s *Service) RenameTeam(ctx context.Context, caller tenants.Caller, name string) error {
	const action = "tenant.rename"
	// The tenant's role cannot write its own row, which holds its plan.
	return s.config.Audit.Refused(ctx, caller, action, name, s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		if _, err := self(ctx, q, caller, Admin); err != nil {
			return err
		}
		name, err := teamName(name)
		if err != nil {
			return err
		}
		if _, err := q.RenameTeam(ctx, queries.RenameTeamParams{ID: caller.Tenant, Name: name}); err != nil {
			return orElse(err, errNameTaken())
		}
		return audit.Append(ctx, tx, caller, audit.Entry{Action: action, Target: name})
	}))
}
