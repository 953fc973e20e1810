package members_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"paddock/infra/postgres/pgtest"
	"paddock/secrets"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/keys"
	"paddock/tenants/mail"
	"paddock/tenants/members"
	"paddock/tenants/standing"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// server is the services of one of several servers on a database.
type server struct {
	*members.Service
	db       *db.DB
	keys     *keys.Service
	standing *standing.Checker
}

func newServer(database *db.DB) server {
	log := audit.New(database)
	s := server{db: database, keys: keys.New(database, log, must(secrets.NewKey().AEAD())), standing: &standing.Checker{}}
	s.Service = members.New(members.Config{DB: database, Audit: log, Standing: s.standing, Mail: must(mail.New(mail.Config{}, nil, nil, slog.Default()))})
	s.standing.Member = s.Live
	return s
}

type person struct {
	token  string
	who    members.SignIn
	caller tenants.Caller
}

// newTeam returns a signed-in member for each role given.
func (s server) newTeam(ctx context.Context, roles ...members.Role) (people []person) {
	team := must(directory.New(s.db).Ensure(ctx, string(id.New[id.Tenant]()), tenants.Free))
	for i, role := range roles {
		link := must(members.NewOperations(s.db).SignInLink(ctx, team.ID, fmt.Sprintf("%d@%s.example", i, team.ID), role))
		token := must(s.SignInWithLink(ctx, members.Client{}, strings.TrimPrefix(link, members.EnterPath))).Token
		who := must(s.Authenticate(ctx, token))
		people = append(people, person{token, who, must(s.Open(ctx, who, team.ID)).Caller})
	}
	return people
}

func TestWhatIsOpenEndsWithItsAccess(t *testing.T) {
	t.Parallel()
	ctx, database := t.Context(), pgtest.New(t)
	here, elsewhere := newServer(database), newServer(database)
	team := here.newTeam(ctx, members.Owner, members.Developer, members.Developer, members.Developer)
	streams := func(s server) (open []context.Context) {
		for _, p := range team {
			signedIn, release := s.While(ctx, p.who, p.token, p.caller.Tenant)
			t.Cleanup(release)
			live, release := s.standing.While(signedIn, p.caller)
			t.Cleanup(release)
			open = append(open, live)
		}
		return open
	}
	near, far, owner := streams(here), streams(elsewhere), team[0].caller
	for _, err := range []error{
		here.Remove(ctx, owner, team[1].caller.Member), here.EndSignIn(ctx, team[2].who, team[2].who.ID), here.SetRole(ctx, owner, team[3].caller.Member, members.Viewer),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if near[1].Err() == nil || near[2].Err() == nil {
		t.Error("a removal or a sign-out did not hold at once on its own server")
	}
	for i, stream := range slices.Concat(near[1:], far[1:]) {
		select {
		case <-stream.Done():
		case <-time.After(time.Minute):
		}
		if !fault.Is(context.Cause(stream), fault.Unauthenticated) {
			t.Errorf("stream %d ended with %v", i, context.Cause(stream))
		}
	}
	if near[0].Err() != nil || far[0].Err() != nil {
		t.Error("the owner's streams ended too")
	}
}

func TestTwoOwnersCannotRemoveEachOther(t *testing.T) {
	t.Parallel()
	s := newServer(pgtest.New(t))
	for range 10 {
		team, failures := s.newTeam(t.Context(), members.Owner, members.Owner), make([]error, 2)
		var both sync.WaitGroup
		for i := range team {
			both.Go(func() { failures[i] = s.Remove(t.Context(), team[i].caller, team[1-i].caller.Member) })
		}
		if both.Wait(); (failures[0] == nil) == (failures[1] == nil) {
			t.Fatalf("the removals gave %v", failures)
		}
	}
}

// Each actor keeps the caller that it had at first, as a request that is under way does.
func TestRolesAndKeysFollowTheModel(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newServer(pgtest.New(t))
	rapid.Check(t, func(t *rapid.T) {
		roles := rapid.SliceOfN(rapid.SampledFrom(members.Roles()), 3, 3).Draw(t, "roles")
		roles[0] = members.Owner
		team, lowest, secrets := s.newTeam(ctx, roles...), slices.Clone(roles), []string{}
		for _, p := range team {
			secrets = append(secrets, must(s.keys.CreatePersonal(ctx, p.caller, keys.Spec{})).Secret.Reveal())
		}
		for range 4 {
			by, of := rapid.IntRange(0, 2).Draw(t, "by"), rapid.IntRange(0, 2).Draw(t, "of")
			role := rapid.SampledFrom(append(members.Roles(), "")).Draw(t, "role") // none removes
			after := slices.Replace(slices.Clone(roles), of, of+1, role)
			manages := roles[by].AtLeast(members.Admin) && roles[by].AtLeast(roles[of]) && roles[by].AtLeast(role)
			allowed := roles[of] != "" && slices.Contains(after, members.Owner) && (manages || by == of && role == "")
			var err error
			if role == "" {
				err = s.Remove(ctx, team[by].caller, team[of].caller.Member)
			} else {
				err = s.SetRole(ctx, team[by].caller, team[of].caller.Member, role)
			}
			if (err == nil) != allowed {
				t.Fatalf("among %q, %d made %d %q: %v", roles, by, of, role, err)
			}
			if allowed {
				roles, lowest[of] = after, slices.MinFunc([]members.Role{lowest[of], role}, func(a, b members.Role) int { return a.Rank() - b.Rank() })
			}
		}
		for i, p := range team {
			_, err := s.keys.Authenticate(ctx, secrets[i])
			if now, _ := s.Open(ctx, p.who, p.caller.Tenant); now.Role != roles[i] || (err == nil) != (len(lowest[i].Scopes()) >= len(p.caller.Scopes)) {
				t.Fatalf("%d should be %q and is %q; it has been %q, and its key gives %v", i, roles[i], now.Role, lowest[i], err)
			}
		}
	})
}
