package vault_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock/secrets/vault"
	"paddock/secrets/vault/vaulttest"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func TestAnIdleTokenIsRenewedAndThenReplaced(t *testing.T) {
	t.Parallel()
	server := vaulttest.Start(t)
	server.Write("auth/approle/role/paddock", body{"token_ttl": "3s", "token_max_ttl": "6s"})
	var logins, renewals atomic.Int32
	proxy := proxyTo(server)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy.ServeHTTP(w, r)
		if strings.HasSuffix(r.URL.Path, "/login") {
			logins.Add(1)
		} else if strings.HasSuffix(r.URL.Path, "/renew-self") {
			renewals.Add(1)
		}
	}))
	t.Cleanup(front.Close)
	store := open(t, vault.Config{Address: front.URL, RoleID: server.RoleID, SecretID: server.SecretID, Timeout: time.Minute})
	eventually(t, "renewals and a second login", func() bool { return renewals.Load() >= 2 && logins.Load() >= 2 })
	check(store.Put(t.Context(), path, nil))
}

func TestARevokedTokenIsReplacedWithinTheCall(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), vaulttest.Start(t)
	store := open(t, vault.Config{Address: server.Address, RoleID: server.RoleID, SecretIDFile: file(t, server.SecretID+"\n"), Timeout: time.Minute})
	check(server.Root.Sys().RevokePrefix("auth/approle/login"))
	check(store.Put(ctx, path, nil))

	tokenFile := file(t, server.Token+"\r\n")
	store = open(t, vault.Config{Address: server.Address, TokenFile: tokenFile, Timeout: time.Minute})
	check(server.Root.Auth().Token().RevokeTree(server.Token))
	expectUnavailable(t, store.Put(ctx, path, nil), "cannot log in to Vault")
	fresh := server.Write("auth/token/create", body{"policies": []string{vaulttest.Policy}}).Auth.ClientToken
	check(os.WriteFile(tokenFile, []byte(fresh), 0o600))
	eventually(t, "the new token's use", func() bool { return store.Put(ctx, path, nil) == nil })
}

// accountToken is a service account's token. Vault leaves its signature to TokenReview.
func accountToken(pod string) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Sprintf(`{"aud":["vault"],"iat":%d,"exp":%d,"sub":"system:serviceaccount:sandboxes:paddock",
		"kubernetes.io":{"namespace":"sandboxes","pod":{"name":%q},"serviceaccount":{"name":"paddock","uid":"1"}}}`,
		time.Now().Unix(), time.Now().Add(time.Hour).Unix(), pod)
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(claims)) + "." + encode([]byte("signature"))
}

func TestKubernetesLoginFollowsTheTokenFile(t *testing.T) {
	t.Parallel()
	var valid atomic.Pointer[string]
	cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Spec struct{ Token string } }
		if !strings.HasSuffix(r.URL.Path, "/tokenreviews") || json.NewDecoder(r.Body).Decode(&review) != nil {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintf(w, `{"status":{"authenticated":%t,"audiences":["vault"],"user":{"username":"system:serviceaccount:sandboxes:paddock","uid":"1"}}}`,
			review.Spec.Token == *valid.Load())
	}))
	defer cluster.Close()
	server := vaulttest.Start(t)
	server.Write("sys/auth/kubernetes", body{"type": "kubernetes"})
	server.Write("auth/kubernetes/config", body{
		"kubernetes_host": cluster.URL, "disable_local_ca_jwt": true,
		"kubernetes_ca_cert": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cluster.Certificate().Raw})),
	})
	server.Write("auth/kubernetes/role/paddock", body{
		"bound_service_account_names": "paddock", "bound_service_account_namespaces": "sandboxes", "audience": "vault",
		"token_policies": vaulttest.Policy, "token_no_default_policy": true,
	})

	first, second := accountToken("first"), accountToken("second")
	config := vault.Config{Address: server.Address, KubernetesRole: "paddock", KubernetesJWTFile: file(t, first), Timeout: time.Minute}
	valid.Store(&second)
	expectFix(t, config, "the Kubernetes login was refused")
	valid.Store(&first)
	store := open(t, config)

	valid.Store(&second)
	check(os.WriteFile(config.KubernetesJWTFile, []byte(second), 0o600))
	check(server.Root.Sys().RevokePrefix("auth/kubernetes/login"))
	check(store.Put(t.Context(), path, nil))
}
