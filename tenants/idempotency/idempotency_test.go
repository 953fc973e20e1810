package idempotency_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"paddock/infra/postgres/pgtest"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func newKey(t rapid.TB, name, body string) idempotency.Key {
	key, err := idempotency.NewKey(name, []byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func TestNewKey(t *testing.T) {
	for _, header := range []string{"a\x00", "a\n", "é", "\xff", strings.Repeat("x", idempotency.MaxKeyBytes+1)} {
		if _, err := idempotency.NewKey(header); !fault.Is(err, fault.Invalid) {
			t.Errorf("%q: %v", header, err)
		}
	}
	one, _ := idempotency.NewKey("k", []byte("ab"), []byte("c"))
	other, _ := idempotency.NewKey("k", []byte("a"), []byte("bc"))
	if one == other {
		t.Error("the fingerprint ignores where one part ends")
	}
}

func TestWhatNeedsNoQuery(t *testing.T) {
	ctx, none, caller := t.Context(), newKey(t, "", "body"), tenants.Caller{}
	claim, err := idempotency.Claim(ctx, nil, caller, none, "ref")
	err = errors.Join(err, idempotency.SaveReply(ctx, nil, caller, none, nil), idempotency.Release(ctx, nil, caller, none))
	if err != nil || claim.Replay || claim.Ref != "ref" {
		t.Errorf("with no key: %+v, %v", claim, err)
	}
	if err := idempotency.SaveReply(ctx, nil, caller, newKey(t, "k", ""), make([]byte, idempotency.MaxReplyBytes+1)); !fault.Is(err, fault.TooLarge) {
		t.Errorf("an oversized reply: %v", err)
	}
}

func TestOneOfConcurrentClaimsActs(t *testing.T) {
	database, caller, key := pgtest.New(t), tenants.System(id.New[id.Tenant]()), newKey(t, "k", "")
	claims := make([]idempotency.Claimed, 8)
	var wg sync.WaitGroup
	for i := range claims {
		wg.Go(func() {
			err := database.InTenant(t.Context(), caller.Scope(), func(tx pgx.Tx) (err error) {
				if claims[i], err = idempotency.Claim(t.Context(), tx, caller, key, fmt.Sprint(i)); err != nil || claims[i].Replay {
					return err
				}
				if _, err := tx.Exec(t.Context(), "SELECT pg_sleep(0.2)"); err != nil { // lets the others arrive
					return err
				}
				return idempotency.SaveReply(t.Context(), tx, caller, key, []byte("reply"))
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	replays := 0
	for _, claim := range claims {
		if claim.Replay && string(claim.Reply) == "reply" && claim.Ref == claims[0].Ref {
			replays++
		}
	}
	if replays != len(claims)-1 {
		t.Errorf("got %+v", claims)
	}
}

func TestAgainstAModel(t *testing.T) {
	ctx, database := t.Context(), pgtest.New(t)
	type slot struct {
		tenant        id.Tenant
		subject, name string
	}
	type held struct {
		body, ref, about string
		reply            []byte
		erased           bool
	}
	abort := errors.New("abort")
	rapid.Check(t, func(t *rapid.T) {
		pick := func(label string, from ...string) string { return rapid.SampledFrom(from).Draw(t, label) }
		tenantIDs := []id.Tenant{id.New[id.Tenant](), id.New[id.Tenant]()}
		model := map[slot]*held{}
		for step := range 25 {
			at := slot{tenantIDs[rapid.IntRange(0, 1).Draw(t, "tenant")], pick("subject", "", "ann"), "k"}
			caller, body, about := tenants.Caller{Tenant: at.tenant, Subject: at.subject}, pick("body", "x", "x", "y"), pick("about", "", "ann", "bob")
			key, ref, was := newKey(t, at.name, body).About(about), fmt.Sprint(step), model[at]
			ours := was != nil && was.body == body && !was.erased
			action := pick("action", "claim", "claim", "abort", "save", "release", "forget", "expire")
			if action == "forget" {
				caller.Subject = ""
			} else if at.subject != "" {
				about = at.subject
			}
			err := database.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
				switch action {
				case "save":
					if ours {
						was.reply = []byte(ref)
						if about != "" {
							was.about = about
						}
					}
					return idempotency.SaveReply(ctx, tx, caller, key, []byte(ref))
				case "release":
					if ours && was.reply == nil {
						delete(model, at)
					}
					return idempotency.Release(ctx, tx, caller, key)
				case "forget":
					for other, h := range model {
						h.erased = h.erased || other.tenant == at.tenant && h.about == about && about != ""
					}
					return idempotency.ForgetSubject(ctx, tx, at.tenant, about)
				case "expire":
					delete(model, at)
					_, err := tx.Exec(ctx, "UPDATE idempotency_keys SET expires_at = expires_at - interval '24 hours' WHERE subject = $1", at.subject)
					return err
				}
				got, err := idempotency.Claim(ctx, tx, caller, key, ref)
				want := idempotency.Claimed{Ref: ref}
				switch {
				case ours:
					want = idempotency.Claimed{Ref: was.ref, Replay: true, Reply: was.reply}
				case was != nil:
					if !fault.Is(err, fault.Conflict) {
						t.Fatalf("got %+v, %v; want a conflict", got, err)
					}
					return nil
				case action == "claim":
					model[at] = &held{body: body, ref: ref, about: about}
				}
				if diff := cmp.Diff(want, got); diff != "" || err != nil {
					t.Fatalf("%v\n%s", err, diff)
				}
				if action == "abort" {
					return abort
				}
				return nil
			})
			if err != nil && !errors.Is(err, abort) {
				t.Fatal(err)
			}
		}
	})
	var kept int
	err := database.System().QueryRow(ctx, "SELECT count(*) FROM idempotency_keys WHERE erased AND (reply IS NOT NULL OR ref <> '')").Scan(&kept)
	if kept != 0 || err != nil {
		t.Errorf("%d erased replies are still stored, %v", kept, err)
	}
}

func TestPruneDeletesOnlyExpiredKeys(t *testing.T) {
	database := pgtest.New(t)
	_, err := database.System().Exec(t.Context(), `
		INSERT INTO idempotency_keys (tenant_id, key, fingerprint, ref, about, expires_at)
		SELECT n % 3, n, '', '', '', now() + CASE WHEN n <= 1200 THEN interval '-1 s' ELSE interval '1 h' END
		FROM generate_series(1, 1300) n`)
	if err != nil {
		t.Fatal(err)
	}
	if deleted, err := idempotency.Prune(t.Context(), database); deleted != 1200 || err != nil {
		t.Errorf("Prune = %d, %v", deleted, err)
	}
}
