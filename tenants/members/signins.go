package members

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members/internal/queries"
)

// The limits of sign-ins. One through a provider also ends at its team's maximum age.
const (
	SignInLifetime = 30 * 24 * time.Hour
	MaxSignIns     = 50 // of a person; a further one ends the oldest

	maxUserAgentBytes = 256
)

// Ticket is a new sign-in.
type Ticket struct {
	Token string    // for the cookie
	Team  id.Tenant // where to go first, if that is known
}

// SignIn is who holds a cookie. It has a Person, or it came through a team's
// provider and has a Member, which is then all that it can act as.
type SignIn struct {
	ID          id.SignIn
	Person      id.Person
	Member      id.Member
	Email, Name string
	HasPassword bool
	Operator    bool
}

// NeedsAccount refuses a sign-in that came through a team's provider.
func (who SignIn) NeedsAccount() error {
	if who.Person != "" {
		return nil
	}
	return fault.New(fault.Forbidden, "single_team_sign_in", "single sign-on opens one team only: sign in with a password to do this")
}

// Session describes a sign-in to its holder.
type Session struct {
	ID                id.SignIn
	IP, UserAgent     string
	SSO               bool
	CreatedAt, SeenAt time.Time
}

// SignInWithPassword answers alike, and as slowly, for a wrong password and an unknown address.
func (s *Service) SignInWithPassword(ctx context.Context, from Client, email, password string) (ticket Ticket, err error) {
	if email, err = NormalEmail(email); err != nil {
		return Ticket{}, err
	}
	wrong := fault.New(fault.Invalid, "wrong_password", "the email address or the password is wrong")
	person, err := s.verify(ctx, from, email, password, wrong)
	if err != nil {
		return Ticket{}, err
	}
	err = s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		// A reset that came while the password was being checked must win.
		now, err := q.LockPerson(ctx, person.ID)
		if err != nil {
			return err
		}
		if now.PasswordHash != person.PasswordHash {
			return wrong
		}
		ticket, err = startSignIn(ctx, q, from, person.ID, "")
		return err
	})
	return ticket, err
}

// verify checks a password under the throttles.
func (s *Service) verify(ctx context.Context, from Client, email, password string, wrong error) (none queries.Person, _ error) {
	if err := s.Take(ctx, failuresByAddress, from.Network()); err != nil {
		return none, err
	}
	if err := s.Take(ctx, failuresByAccount, email); err != nil {
		return none, err
	}
	if len(password) > MaxPasswordBytes {
		return none, wrong
	}
	if err := s.Take(ctx, hashesByAccount, email); err != nil {
		return none, err
	}
	q := s.system()
	person, err := q.PersonByEmail(ctx, email)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return none, err
	}
	switch ok, err := s.matches(ctx, password, person.PasswordHash); {
	case err != nil:
		return none, err
	case !ok:
		return none, wrong
	}
	return person, errors.Join(q.ClearAttempts(ctx, failuresByAccount.key(email)), q.RefundAttempt(ctx, failuresByAddress.key(from.Network())))
}

// SignInWithLink spends a link that Operations.SignInLink made.
func (s *Service) SignInWithLink(ctx context.Context, from Client, token string) (ticket Ticket, err error) {
	err = s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		email, err := useLink(ctx, q, Enter, token)
		if err != nil {
			return err
		}
		person, err := q.PersonByEmail(ctx, email)
		if err != nil {
			return orElse(err, errDeadLink())
		}
		ticket, err = startSignIn(ctx, q, from, person.ID, "")
		return err
	})
	return ticket, err
}

func startSignIn(ctx context.Context, q *queries.Queries, from Client, person id.Person, member id.Member) (Ticket, error) {
	if err := q.TrimSignIns(ctx, queries.TrimSignInsParams{PersonID: person, MemberID: member, Keep: MaxSignIns - 1}); err != nil {
		return Ticket{}, err
	}
	token, hash := newToken()
	return Ticket{Token: token}, q.InsertSignIn(ctx, queries.InsertSignInParams{
		ID: id.New[id.SignIn](), Hash: hash, PersonID: person, MemberID: member, Ip: from.IP, Seconds: SignInLifetime.Seconds(),
		UserAgent: strings.ToValidUTF8(from.UserAgent[:min(len(from.UserAgent), maxUserAgentBytes)], ""),
	})
}

func errSignedOut() error {
	return fault.New(fault.Unauthenticated, "signed_out", "you are signed out")
}

// Authenticate returns the sign-in that a cookie stands for, or an Unauthenticated fault. It caches nothing.
func (s *Service) Authenticate(ctx context.Context, token string) (SignIn, error) {
	q := s.system()
	row, err := q.FindSignIn(ctx, hashOf(token))
	if err == nil && time.Since(row.SeenAt) > time.Minute {
		err = q.NoteSeen(ctx, row.ID)
	}
	if err != nil {
		return SignIn{}, orElse(err, errSignedOut())
	}
	return SignIn{
		ID: row.ID, Person: row.PersonID, Member: row.MemberID, Email: row.Email, Name: row.Name,
		HasPassword: row.HasPassword, Operator: row.Operator,
	}, nil
}

// Sessions lists the holder's sign-ins, the latest used first. A person's include those made through
// their teams' providers; one that came through a provider sees only that member's.
func (s *Service) Sessions(ctx context.Context, who SignIn) ([]Session, error) {
	rows, err := s.system().ListSignIns(ctx, queries.ListSignInsParams{PersonID: who.Person, MemberID: who.Member})
	sessions := make([]Session, len(rows))
	for i, row := range rows {
		sessions[i] = Session{ID: row.ID, IP: row.Ip, UserAgent: row.UserAgent, SSO: row.MemberID != "", CreatedAt: row.CreatedAt, SeenAt: row.SeenAt}
	}
	return sessions, err
}

// EndSignIn ends one of those that Sessions lists, and what it has open.
func (s *Service) EndSignIn(ctx context.Context, who SignIn, target id.SignIn) error {
	if target != who.ID {
		sessions, err := s.Sessions(ctx, who)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(sessions, func(session Session) bool { return session.ID == target }) {
			return fault.New(fault.NotFound, "sign_in_not_found", "no such sign-in")
		}
	}
	err := s.system().EndSignIn(ctx, target)
	s.ended(err, target)
	return err
}
