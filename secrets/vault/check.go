package vault

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"paddock/secrets"
	"paddock/tenants/fault"
)

const policyFile = "infra/vault/paddock.hcl"

// check logs in and does, once, each thing that the Store will be asked to do.
func (s *Store) check(ctx context.Context) error {
	if err := s.session.login(ctx); err != nil {
		return s.loginProblem(err)
	}
	if err := s.checkValues(ctx); err != nil {
		return err
	}
	for _, path := range []secrets.Path{"platform/check", "tenants/check/keys/check"} {
		if _, err := secrets.GetOrCreate(ctx, s, path, func() ([]byte, error) { return nil, nil }); err != nil {
			return s.kvProblem(err, "create and read", "data", path)
		}
	}
	return s.checkTransit(ctx)
}

func (s *Store) loginProblem(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("reading the credential for Vault: %w", err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of Vault is not trusted: give the file of its CA: %w", err)
	}
	switch {
	case outage(err):
		return unavailable(err)
	case s.config.RoleID != "":
		return problem(err, "the AppRole login was refused: check the role ID, the secret ID, and that `vault auth enable approle` was run")
	case s.config.KubernetesRole != "":
		return problem(err, "the Kubernetes login was refused: check that the role %s exists and is bound to this service account and namespace", s.config.KubernetesRole)
	default:
		return problem(err, "the token was refused: give one that is live and has the policy in %s", policyFile)
	}
}

func (s *Store) checkValues(ctx context.Context) (err error) {
	path := secrets.Path("tenants/check/values/" + strings.ToLower(rand.Text()))
	written, err := s.write(ctx, path, nil, map[string]any{"cas": 0})
	if err != nil {
		return s.kvProblem(err, "create", "data", path)
	}
	defer func() { err = cmp.Or(err, s.kvProblem(s.Delete(ctx, path), "delete", "metadata", path)) }()
	mount := s.config.KVMount
	if written["version"] == nil {
		return fmt.Errorf("the mount %s in Vault is not KV version 2: run `vault kv enable-versioning %[1]s`", mount)
	}
	if when, _ := written["deletion_time"].(string); when != "" {
		return fmt.Errorf("the mount %s in Vault deletes what it holds after a time: run `vault write %[1]s/config delete_version_after=0s`", mount)
	}
	if err := s.Put(ctx, path, nil); err != nil {
		return s.kvProblem(err, "update", "data", path)
	}
	_, err = s.Get(ctx, path)
	return s.kvProblem(err, "read", "data", path)
}

func (s *Store) kvProblem(err error, capability, section string, path secrets.Path) error {
	mount := s.config.KVMount
	switch {
	case status(err) == http.StatusForbidden:
		return problem(err, "the login may not %s %s: give it the policy in %s, with the mount's name changed if need be", capability, s.kv(section, path), policyFile)
	case status(err) == http.StatusNotFound:
		return problem(err, "there is no KV mount %s: run `vault secrets enable -path=%[1]s kv-v2`", mount)
	case says(err, "check-and-set parameter required"):
		return problem(err, "the mount %s demands check-and-set: run `vault write %[1]s/config cas_required=false`", mount)
	}
	return err
}

func (s *Store) checkTransit(ctx context.Context) error {
	const path = "platform/check"
	mount, key, verb := s.config.TransitMount, s.config.TransitKey, "encrypt"
	wrapped, err := s.Wrap(ctx, path, []byte("check"))
	if err == nil {
		verb = "decrypt"
		_, err = s.Unwrap(ctx, path, wrapped)
	}
	switch status(err) {
	case http.StatusNotFound:
		return problem(err, "there is no transit mount %s: run `vault secrets enable -path=%[1]s transit` and `vault write -f %[1]s/keys/%s`", mount, key)
	case http.StatusForbidden: // also the answer for a key that the login may not create
		return problem(err, "the login may not use %s/%s/%s: run `vault write -f %[1]s/keys/%[3]s` if that key is missing, and give the login the policy in %s", mount, verb, key, policyFile)
	}
	return err
}

// problem is an error that waiting will not cure, so it leaves the retryable fault behind.
func problem(err error, format string, args ...any) error {
	if failure, ok := errors.AsType[*fault.Error](err); ok {
		err = failure.Cause
	}
	return fmt.Errorf("in Vault, %s (%s)", fmt.Sprintf(format, args...), strings.Join(strings.Fields(err.Error()), " "))
}
