package vault_test

import (
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock/secrets"
	"paddock/secrets/vault"
	"paddock/secrets/vault/vaulttest"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const path secrets.Path = "tenants/a/values/b"

type body = map[string]any

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func open(t *testing.T, config vault.Config) *vault.Store {
	t.Helper()
	store, err := vault.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

func file(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "file")
	check(os.WriteFile(name, []byte(content), 0o600))
	return name
}

func expectUnavailable(t *testing.T, err error, why string) {
	t.Helper()
	if !fault.Is(err, fault.Unavailable) || !fault.From(err).Retryable || !strings.HasSuffix(fault.From(err).Message, why) {
		t.Errorf("got %v, want a retryable fault that ends %q", err, why)
	}
}

func expectFix(t *testing.T, config vault.Config, fix string) {
	t.Helper()
	if _, err := vault.Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), fix) || fault.Is(err, fault.Unavailable) {
		t.Errorf("got %v, want a lasting error with %q", err, fix)
	}
}

func proxyTo(server *vaulttest.Server) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(server.Address)))
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return proxy
}

func TestOutagesAreRetryableAndNamed(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), vaulttest.Start(t)
	store := open(t, server.Config())
	check(store.Put(ctx, path, []byte("kept")))
	expectAll := func(why string) {
		t.Helper()
		for _, err := range []error{
			errOf(store.Get(ctx, path)), store.Put(ctx, path, nil), store.Create(ctx, path, nil), store.Delete(ctx, path),
			errOf(secrets.NewKeyring(store).SnapshotKey(ctx, "")), errOf(vault.Open(ctx, server.Config())),
		} {
			expectUnavailable(t, err, why)
		}
	}
	server.Seal()
	expectAll("Vault is sealed")
	server.Unseal()
	if got := must(store.Get(ctx, path)); string(got) != "kept" {
		t.Errorf("after unsealing: %q", got)
	}
	server.Stop()
	expectAll("Vault cannot be reached")
}

func TestASilentVaultTimesOut(t *testing.T) {
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	_, err := vault.Open(t.Context(), vault.Config{Address: silent.URL, Token: "t", Timeout: 50 * time.Millisecond})
	expectUnavailable(t, err, "did not answer in time")
}

func TestKeysAreStoredWrappedAndBoundToTheirTenant(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), vaulttest.Start(t)
	store, a, b := open(t, server.Config()), id.New[id.Tenant](), id.New[id.Tenant]()
	at := func(tenant id.Tenant) secrets.Path { return secrets.Path("tenants/" + tenant + "/keys/snapshot") }
	key := must(secrets.NewKeyring(store).SnapshotKey(ctx, a))
	stored := must(store.Get(ctx, at(a)))
	if !bytes.HasPrefix(stored, []byte("vault:v1:")) || bytes.Contains(stored, key[:]) {
		t.Errorf("stored as %q", stored)
	}
	server.Write("transit/keys/paddock/rotate", nil)
	if must(secrets.NewKeyring(store).SnapshotKey(ctx, a)) != key {
		t.Error("rotating the transit key changed a tenant's")
	}
	check(store.Create(ctx, at(b), stored))
	if _, err := secrets.NewKeyring(store).SnapshotKey(ctx, b); err == nil {
		t.Error("one tenant's key was unwrapped for another")
	}
	if store.Put(ctx, at(a), nil) == nil || store.Delete(ctx, at(a)) == nil || store.Put(ctx, "platform/check", nil) == nil {
		t.Error("the policy lets a key be replaced or deleted")
	}
}

func TestWhatAnOperatorRemovedIsNotTakenForAbsent(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), vaulttest.Start(t)
	store := open(t, server.Config())
	check(store.Put(ctx, path, []byte("value")))
	expect := func(want string) {
		t.Helper()
		if _, err := store.Get(ctx, path); err == nil || errors.Is(err, secrets.ErrNotFound) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	must(server.Root.Logical().Delete("paddock/data/" + string(path)))
	expect("vault kv undelete")
	server.Write("paddock/data/"+string(path), body{"data": body{"password": "typed in"}})
	expect("changed by hand")
	check(store.Delete(ctx, path))
	if left := must(server.Root.Logical().Read("paddock/metadata/" + string(path))); left != nil {
		t.Errorf("Delete left %v", left.Data)
	}
	check(server.Root.Sys().Unmount("paddock"))
	expect("refused the request")
}

func TestOpenNamesTheFix(t *testing.T) {
	t.Parallel()
	server := vaulttest.Start(t)
	policy := must(server.Root.Sys().GetPolicy(vaulttest.Policy))
	// edited returns settings whose token has Paddock's policy with one change.
	edited := func(from, to string) vault.Config {
		name := string(id.New[id.Request]())
		check(server.Root.Sys().PutPolicy(name, strings.ReplaceAll(policy, from, to)))
		config := server.Config()
		config.Token = server.Write("auth/token/create", body{"policies": []string{name}, "no_default_policy": true}).Auth.ClientToken
		return config
	}
	expectFix(t, edited(`"create", "read", "update"`, `"read"`), "may not create paddock/data/tenants/")
	expectFix(t, edited(`"create", "read", "update"`, `"create", "read"`), "may not update paddock/data/tenants/")
	expectFix(t, edited(`"create", "read", "update"`, `"create", "update"`), "may not read paddock/data/tenants/")
	expectFix(t, edited(`"delete"`, `"list"`), "may not delete paddock/metadata/tenants/")
	expectFix(t, edited("data/platform", "data/other"), "may not create and read paddock/data/platform/")
	expectFix(t, edited("transit/decrypt", "transit/other"), "may not use transit/decrypt/paddock")

	config := edited(`"paddock/`, `"kv/`)
	config.KVMount = "kv/"
	expectFix(t, config, "vault secrets enable -path=kv kv-v2")
	server.Write("sys/mounts/kv", body{"type": "kv"})
	expectFix(t, config, "vault kv enable-versioning kv")
	check(server.Root.Sys().Unmount("kv"))
	server.MountKV("kv")
	server.Write("kv/config", body{"delete_version_after": "1h"})
	expectFix(t, config, "delete_version_after=0s")
	server.Write("kv/config", body{"delete_version_after": "0s", "cas_required": true})
	expectFix(t, config, "cas_required=false")
	server.Write("kv/config", body{"cas_required": false})
	open(t, config)

	config = edited(`"transit/`, `"crypt/`)
	config.TransitMount = "crypt"
	expectFix(t, config, "vault secrets enable -path=crypt transit")
	server.Write("sys/mounts/crypt", body{"type": "transit"})
	expectFix(t, config, "vault write -f crypt/keys/paddock")
	server.Write("crypt/keys/paddock", nil)
	open(t, config)

	for fix, config := range map[string]vault.Config{
		"must be a URL":             {Address: "vault.example.com:8200", Token: "t"},
		"not 0":                     {Address: server.Address},
		"not 2":                     {Address: server.Address, Token: "t", RoleID: "r"},
		"role ID too":               {Address: server.Address, Token: "t", SecretID: "s"},
		"the token was refused":     {Address: server.Address, Token: "wrong"},
		"AppRole login was refused": {Address: server.Address, RoleID: server.RoleID, SecretID: "wrong"},
		"no such file":              {Address: server.Address, TokenFile: filepath.Join(t.TempDir(), "absent")},
		"no PEM certificate":        {Address: server.Address, Token: "t", CAFile: file(t, "text")},
	} {
		config.Timeout = time.Minute
		expectFix(t, config, fix)
	}
}

func TestTLSAndTheEnvironment(t *testing.T) {
	server := vaulttest.Start(t)
	proxy := proxyTo(server)
	var namespaced atomic.Bool
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		namespaced.CompareAndSwap(false, r.Header.Get("X-Vault-Namespace") != "")
		proxy.ServeHTTP(w, r)
	}))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	t.Setenv("VAULT_SKIP_VERIFY", "true")
	t.Setenv("VAULT_NAMESPACE", "stray")
	config := server.Config()
	config.Address = front.URL
	expectFix(t, config, "give the file of its CA")
	config.CAFile = file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	open(t, config)
	if namespaced.Load() {
		t.Error("VAULT_NAMESPACE was obeyed")
	}
}
