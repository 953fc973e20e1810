package e2e

import (
	"slices"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

func (g egressGuest) putToken(t *testing.T, scope client.SecretScope, value string) {
	t.Helper()
	stack.Must(g.PutSecret(t.Context(), "token", scope, wire.PutSecret{Value: value}))(t)
}

// wantNoToken checks that a request which needs a token is answered with the reason why there is none.
func (g egressGuest) wantNoToken(t *testing.T, host, reason string) {
	t.Helper()
	g.want(t, "curl -sS -w %{http_code} https://"+host+".origin.test/never", ".*"+reason+".* 502")
}

func (lab *egressLab) testSubjects(t *testing.T) {
	owner := lab.tenant(t)
	of := func(subject string) egressGuest {
		return lab.guest(t, owner, wire.CreateSandbox{Subject: subject, EgressChoice: egressLabProfile})
	}
	remove := func(guests ...egressGuest) {
		for _, g := range guests {
			stack.Must(owner.Delete(t.Context(), g.sandbox))(t)
		}
	}
	third := of("third")
	t.Run("late, rotated and revoked", third.testLateSecret)
	third.putToken(t, client.SecretScope{}, "of-the-tenant")
	third.putToken(t, client.SecretScope{Subject: "first"}, "of-the-first")
	third.putToken(t, client.SecretScope{Subject: "second"}, "of-the-second")
	third.wantSent(t, "api", "of-the-tenant")
	third.wantNoToken(t, "personal", "subject has no secret named token")
	remove(third)

	first, second := of("first"), of("second")
	first.wantSent(t, "personal", "of-the-first")
	second.wantSent(t, "personal", "of-the-second")
	first.putToken(t, client.SecretScope{SandboxID: first.sandbox}, "of-the-sandbox")
	child := first.fork(t)
	remove(first)
	child.wantSent(t, "personal", "of-the-first")
	child.wantSent(t, "api", "of-the-sandbox")
	second.fork(t).wantSent(t, "personal", "of-the-second")

	stack.Must(owner.Suspend(t.Context(), child.sandbox))(t)
	child.putToken(t, client.SecretScope{Subject: "first"}, "set-while-asleep")
	stack.Must(owner.Wake(t.Context(), child.sandbox, wire.Wake{}))(t)
	child.wantSent(t, "personal", "set-while-asleep")

	t.Run("erase", func(t *testing.T) { child.testErase(t, second) })
}

func (g egressGuest) testLateSecret(t *testing.T) {
	g.wantNoToken(t, "api", "no secret named token")
	for _, value := range []string{"added-late", "then-rotated"} {
		g.putToken(t, client.SecretScope{}, value)
		g.wantSent(t, "api", value)
	}
	if err := g.DeleteSecret(t.Context(), "token", client.SecretScope{}); err != nil {
		t.Fatal(err)
	}
	g.wantNoToken(t, "api", "no secret named token")
}

// testErase erases the guest's subject, "first", and not the other's.
func (g egressGuest) testErase(t *testing.T, other egressGuest) {
	for _, each := range []egressGuest{g, other} {
		each.awaitEntry(t, func(e wire.EgressEntry) bool { return len(e.Secrets) > 0 })
	}
	stack.Must(g.EraseSubject(t.Context(), "first"))(t)
	var owners []string
	for _, secret := range stack.All(t, g.Secrets(t.Context(), client.SecretScope{})) {
		owners = append(owners, secret.Subject)
	}
	if slices.Sort(owners); !slices.Equal(owners, []string{"", "second"}) {
		t.Errorf("the secrets left are those of %q", owners)
	}
	if left := g.lab.cluster.Count(t, "SELECT count(*) FROM egress_log WHERE subject = 'first'"); left > 0 || len(other.log(t)) == 0 {
		t.Errorf("the log has %d entries of the erased subject, and %d of the other", left, len(other.log(t)))
	}
}

func (lab *egressLab) testSealedVault(t *testing.T) {
	g := lab.main
	stack.Must(g.PutSecret(t.Context(), "absent", client.SecretScope{}, wire.PutSecret{Value: "not-yet-cached"}))(t)
	g.wantSent(t, "api", lab.canary)
	lab.vault.Seal()
	defer lab.vault.Unseal()
	g.wantNoToken(t, "missing", "sealed")
	g.wantSent(t, "api", lab.canary)
	g.want(t, "curl -sS https://web.origin.test", "ok")
}
