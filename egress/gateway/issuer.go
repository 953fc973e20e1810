package gateway

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxCachedLeaves = 4096
	leafLifetime    = 7 * 24 * time.Hour
	// leafReuse is also how far a certificate is backdated, for a guest whose clock is off.
	leafReuse          = 24 * time.Hour
	maxCommonNameBytes = 64
)

// An Issuer makes the certificates that guests are shown. It is safe for concurrent use.
type Issuer struct{ current atomic.Pointer[authority] }

type authority struct {
	cert    *x509.Certificate
	key     crypto.Signer
	leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]leaf
}

type leaf struct {
	cert   *tls.Certificate
	issued time.Time
}

// NewIssuer returns an issuer that signs as an intermediate CA, whose root guests trust.
func NewIssuer(intermediateDER []byte, key crypto.Signer) (*Issuer, error) {
	issuer := new(Issuer)
	if err := issuer.Swap(intermediateDER, key); err != nil {
		return nil, err
	}
	return issuer, nil
}

// Swap replaces the intermediate for later connections. If it fails, the old one stays.
func (i *Issuer) Swap(intermediateDER []byte, key crypto.Signer) error {
	cert, err := x509.ParseCertificate(intermediateDER)
	if err != nil {
		return fmt.Errorf("read the gateway's intermediate certificate: %w", err)
	}
	if !cert.IsCA {
		return errors.New("the gateway's intermediate certificate is not a CA's")
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(cert.PublicKey) {
		return errors.New("the gateway's key is not that of its intermediate certificate")
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	i.current.Store(&authority{cert: cert, key: key, leafKey: leafKey, leaves: map[string]leaf{}})
	return nil
}

// certificate returns the chain for a name or an address.
func (i *Issuer) certificate(host string, now time.Time) (*tls.Certificate, error) {
	a := i.current.Load()
	if now.After(a.cert.NotAfter) {
		return nil, errors.New("the gateway's intermediate certificate has expired")
	}
	a.mu.Lock()
	cached, ok := a.leaves[host]
	a.mu.Unlock()
	if ok && now.Sub(cached.issued) < leafReuse {
		return cached.cert, nil
	}
	cert, err := a.sign(host, now)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for victim := range a.leaves { // in random order
		if len(a.leaves) < maxCachedLeaves {
			break
		}
		delete(a.leaves, victim)
	}
	a.leaves[host] = leaf{cert, now}
	return cert, nil
}

func (a *authority) sign(host string, now time.Time) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Paddock egress gateway"}},
		NotBefore:             now.Add(-leafReuse),
		NotAfter:              now.Add(min(leafLifetime, a.cert.NotAfter.Sub(now))),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if len(host) <= maxCommonNameBytes {
		template.Subject.CommonName = host
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der, a.cert.Raw}, PrivateKey: a.leafKey}, nil
}
