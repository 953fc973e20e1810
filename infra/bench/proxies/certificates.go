package proxies

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"time"
)

// Each file holds a certificate and its key. The gateway signs as the
// authority; the origin and nginx show the leaf.
const (
	authorityFile = "authority.pem"
	leafFile      = "leaf.pem"
)

const certificateLifetime = 7 * 24 * time.Hour

func writeCertificates(dir string) error {
	authority, err := issue(filepath.Join(dir, authorityFile), nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "paddock bench"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return err
	}
	_, err = issue(filepath.Join(dir, leafFile), &authority, &x509.Certificate{
		Subject: pkix.Name{CommonName: originName}, DNSNames: []string{originName}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	return err
}

// issue writes a certificate, which signs itself if issuer is nil.
func issue(path string, issuer *tls.Certificate, template *x509.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(certificateLifetime)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	if err := os.WriteFile(path, both, 0o600); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(both, both)
}

func loadCertificate(dir, name string) (tls.Certificate, error) {
	path := filepath.Join(dir, name)
	return tls.LoadX509KeyPair(path, path)
}

func poolOf(authority tls.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(authority.Leaf)
	return pool
}
