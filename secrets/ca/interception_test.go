package ca_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"paddock/secrets/ca"
	"paddock/secrets/local"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const site = "api.example.com"

type issuer struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func newWorker(t *testing.T) (*ca.Interception, issuer) {
	authority, key := must(ca.OpenInterception(t.Context(), must(local.Open(t.TempDir())))), newKey()
	return authority, issuer{must(x509.ParseCertificate(must(authority.SignIntermediate(id.New[id.Node](), key.Public())))), key}
}

// sign makes a certificate for site or, if authority is set, for a further issuer.
func (i issuer) sign(authority bool) issuer {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: site}, DNSNames: []string{site}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0), BasicConstraintsValid: true,
	}
	if authority {
		template.Subject.CommonName, template.DNSNames, template.IsCA, template.KeyUsage = "further", nil, true, x509.KeyUsageCertSign
	}
	key := newKey()
	return issuer{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, i.cert, key.Public(), i.key)))), key}
}

func TestAnIntermediateSignsServersForTwoDays(t *testing.T) {
	authority, worker := newWorker(t)
	verify := func(after time.Duration, usage x509.ExtKeyUsage, leaf issuer, chain ...issuer) error {
		options := x509.VerifyOptions{
			DNSName: site, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(),
			CurrentTime: time.Now().Add(after), KeyUsages: []x509.ExtKeyUsage{usage},
		}
		options.Roots.AppendCertsFromPEM(authority.RootPEM())
		for _, link := range chain {
			options.Intermediates.AddCert(link.cert)
		}
		_, err := leaf.cert.Verify(options)
		return err
	}
	leaf, further := worker.sign(false), worker.sign(true)
	for _, after := range []time.Duration{-30 * time.Minute, 0, 47 * time.Hour} {
		if err := verify(after, x509.ExtKeyUsageServerAuth, leaf, worker); err != nil {
			t.Errorf("after %s: %v", after, err)
		}
	}
	_, stranger := newWorker(t)
	for what, err := range map[string]error{
		"after 49 hours":       verify(49*time.Hour, x509.ExtKeyUsageServerAuth, leaf, worker),
		"a client":             verify(0, x509.ExtKeyUsageClientAuth, leaf, worker),
		"a further authority":  verify(0, x509.ExtKeyUsageServerAuth, further.sign(false), further, worker),
		"another installation": verify(0, x509.ExtKeyUsageServerAuth, stranger.sign(false), stranger),
	} {
		if err == nil {
			t.Errorf("%s was trusted", what)
		}
	}
}

// Python 3.13 turns on the same checks, as VERIFY_X509_STRICT.
func TestTheChainPassesOpenSSLsStrictChecks(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	authority, worker := newWorker(t)
	dir := t.TempDir()
	encode := func(i issuer) []byte { return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.cert.Raw}) }
	for name, content := range map[string][]byte{"root": authority.RootPEM(), "worker": encode(worker), "leaf": encode(worker.sign(false))} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command("openssl", "verify", "-x509_strict", "-auth_level", "2", "-purpose", "sslserver",
		"-verify_hostname", site, "-CAfile", "root", "-untrusted", "worker", "leaf")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestInterceptionRefusesBadInput(t *testing.T) {
	store := must(local.Open(t.TempDir()))
	authority := must(ca.OpenInterception(t.Context(), store))
	for _, key := range []crypto.PublicKey{nil, ca.NewKey().Public(), must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader)).Public()} {
		if _, err := authority.SignIntermediate(id.New[id.Node](), key); !fault.Is(err, fault.Invalid) {
			t.Errorf("a %T: %v", key, err)
		}
	}
	if _, err := authority.SignIntermediate("node", newKey().Public()); !fault.Is(err, fault.Invalid) {
		t.Errorf("a malformed node: %v", err)
	}
	if err := store.Put(t.Context(), "platform/ca/interception", []byte(`{"version":2}`)); err != nil {
		t.Fatal(err)
	}
	if _, err := ca.OpenInterception(t.Context(), store); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("a newer format: %v", err)
	}
}
