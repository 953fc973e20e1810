package ca

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"paddock/secrets"
)

const (
	previewsVersion   = 1
	previewRootYears  = 10
	previewLifetime   = 30 * 24 * time.Hour
	maxPreviewsCached = 1024
)

// Previews is the authority of dev's previews. People add it to their own trust stores, so its
// root can vouch for nothing outside one domain. It is safe for concurrent use.
type Previews struct {
	domain       string
	root         *x509.Certificate
	key, leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

type storedPreviews struct {
	Version     int    `json:"version"`
	Key         []byte `json:"key"`
	Certificate []byte `json:"certificate"`
}

// OpenPreviews returns the authority for a domain that is kept in store, making it on first use.
func OpenPreviews(ctx context.Context, store secrets.Store, domain string) (*Previews, error) {
	path := secrets.Path(fmt.Sprintf("platform/ca/previews-%.8x", sha256.Sum256([]byte(domain))))
	data, err := secrets.GetOrCreate(ctx, store, path, func() ([]byte, error) { return newPreviewRoot(domain) })
	if err != nil {
		return nil, fmt.Errorf("opening the authority of previews: %w", err)
	}
	var stored storedPreviews
	if json.Unmarshal(data, &stored) == nil && stored.Version == previewsVersion {
		root, rootErr := x509.ParseCertificate(stored.Certificate)
		key, keyErr := x509.ParseECPrivateKey(stored.Key)
		if rootErr == nil && keyErr == nil && key.PublicKey.Equal(root.PublicKey) {
			leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
			return &Previews{domain: domain, root: root, key: key, leafKey: leafKey, issued: map[string]*tls.Certificate{}}, err
		}
	}
	return nil, errors.New("the authority of previews is damaged, or was written by a newer Paddock")
}

func newPreviewRoot(domain string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Paddock"}, CommonName: "Paddock previews root " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().AddDate(previewRootYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,

		PermittedDNSDomainsCritical: true,
		PermittedDNSDomains:         []string{domain},
		ExcludedIPRanges: []*net.IPNet{
			{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 8*net.IPv4len)}, {IP: net.IPv6zero, Mask: net.CIDRMask(0, 8*net.IPv6len)},
		},
	}
	root, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	return json.Marshal(storedPreviews{Version: previewsVersion, Key: private, Certificate: root})
}

// RootPEM returns the root certificate.
func (p *Previews) RootPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.root.Raw})
}

// Certificate is for tls.Config.GetCertificate. Each name gets its own, since clients refuse a wildcard as short as *.localhost.
func (p *Previews) Certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name := strings.ToLower(hello.ServerName)
	if !strings.HasSuffix("."+name, "."+p.domain) {
		return nil, fmt.Errorf("%.80q is not under %s", name, p.domain)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if known := p.issued[name]; known != nil && time.Until(known.Leaf.NotAfter) > previewLifetime/2 {
		return known, nil
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Paddock"}},
		DNSNames:              []string{name},
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().Add(previewLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}, p.root, p.leafKey.Public(), p.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	if len(p.issued) >= maxPreviewsCached {
		clear(p.issued)
	}
	p.issued[name] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: p.leafKey, Leaf: leaf}
	return p.issued[name], nil
}
