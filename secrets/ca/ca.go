// Package ca is the authority for mutual TLS between servers and workers. All
// servers share one identity, and each node has its own.
//
// Only servers hold the Authority. A worker makes a Key, joins through
// JoinConfig, and from then on needs only its Identity. A certificate is renewed
// but never revoked: it proves which node is calling, and the server decides
// whether that node is still welcome.
package ca

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	"paddock/secrets"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Identities are DNS names that resolve nowhere, so that ordinary TLS
// verification checks them whatever address was dialled.
const (
	serverName = "server.paddock.invalid"
	nodeSuffix = ".node.paddock.invalid"
)

const (
	storePath       secrets.Path = "platform/ca/internal"
	rootYears                    = 30
	clockSkew                    = 24 * time.Hour
	maxRequestBytes              = 4096
)

// Authority signs certificates. It is safe for concurrent use.
type Authority struct {
	self     *credential
	lifetime time.Duration
}

// WithLifetime returns the authority, signing for that long. Zero, as from Open, is as long as the root lasts.
func (a *Authority) WithLifetime(lifetime time.Duration) *Authority {
	return &Authority{self: a.self, lifetime: lifetime}
}

// Open returns the authority kept in store, making it on first use.
func Open(ctx context.Context, store secrets.Store) (*Authority, error) {
	stored, err := secrets.GetOrCreate(ctx, store, storePath, newRoot)
	if err != nil {
		return nil, fmt.Errorf("opening the certificate authority: %w", err)
	}
	self, err := ParseIdentity(stored)
	if err != nil {
		return nil, fmt.Errorf("reading the certificate authority: %w", err)
	}
	return &Authority{self: self.now()}, nil
}

func newRoot() ([]byte, error) { return newNamedRoot("Paddock internal authority") }

func newNamedRoot(name string) ([]byte, error) {
	key := NewKey()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().AddDate(rootYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	root, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), *key.private)
	if err != nil {
		return nil, err
	}
	self, err := key.Identity(root, root)
	if err != nil {
		return nil, err
	}
	return self.Encode(), nil
}

// Root returns the root certificate, in DER.
func (a *Authority) Root() []byte { return a.self.root.Raw }

// Fingerprint names the root, for JoinConfig.
func (a *Authority) Fingerprint() string { return fingerprint(a.self.root) }

func fingerprint(cert *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(cert.Raw))
}

// IssueServer returns a fresh identity for a server, to be kept in memory only. It renews itself.
func (a *Authority) IssueServer() (*Identity, error) {
	key := NewKey()
	cert, err := a.sign(serverName, key.Public())
	if err != nil {
		return nil, err
	}
	identity, err := key.Identity(cert, a.Root())
	if err == nil && a.lifetime > 0 {
		identity.reissue = a.IssueServer
	}
	return identity, err
}

// SignNode returns, in DER, a certificate that makes the holder of key that node.
func (a *Authority) SignNode(node id.Node, key crypto.PublicKey) ([]byte, error) {
	if !node.Valid() {
		return nil, fault.Invalidf("%.64q is not a node's ID", node)
	}
	if public, ok := key.(ed25519.PublicKey); !ok || len(public) != ed25519.PublicKeySize {
		return nil, fault.Invalidf("a node's key must be Ed25519")
	}
	return a.sign(string(node)+nodeSuffix, key)
}

// SignNodeRequest is SignNode for a certificate request in DER. Only its key is
// used: any name that it asks for is ignored.
func (a *Authority) SignNodeRequest(node id.Node, request []byte) ([]byte, error) {
	key, err := requestedKey(request)
	if err != nil {
		return nil, err
	}
	return a.SignNode(node, key)
}

func requestedKey(request []byte) (crypto.PublicKey, error) {
	if len(request) > maxRequestBytes {
		return nil, fault.Invalidf("a certificate request is at most %d bytes", maxRequestBytes)
	}
	parsed, err := x509.ParseCertificateRequest(request)
	if err == nil {
		err = parsed.CheckSignature()
	}
	if err != nil {
		return nil, fault.Invalidf("the certificate request is not valid").Because(err)
	}
	return parsed.PublicKey, nil
}

// Holder returns the node that a certificate of this authority's names, in date or not, if request is for its key.
func (a *Authority) Holder(certDER, request []byte) (id.Node, error) {
	key, err := requestedKey(request)
	if err != nil {
		return "", err
	}
	cert, err := x509.ParseCertificate(certDER)
	if err != nil || cert.CheckSignatureFrom(a.self.root) != nil || nodeOf(cert) == "" {
		return "", fault.Invalidf("the former certificate is not that of one of these servers' nodes")
	}
	if own, ok := cert.PublicKey.(ed25519.PublicKey); !ok || !own.Equal(key) {
		return "", fault.Invalidf("the request is not for the former certificate's key")
	}
	return nodeOf(cert), nil
}

func (a *Authority) sign(name string, key crypto.PublicKey) ([]byte, error) {
	from, until := a.self.root.NotBefore, a.self.root.NotAfter
	if now := time.Now(); a.lifetime > 0 {
		from, until = now.Add(-clockSkew), now.Add(a.lifetime)
	}
	return x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		DNSNames:              []string{name},
		NotBefore:             from,
		NotAfter:              until,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, a.self.root, key, *a.self.key.private)
}
