package ca

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"paddock/tenants/id"
)

const identityVersion = 1

// Key is the private key of an identity that has no certificate yet.
type Key struct {
	private *ed25519.PrivateKey // a pointer, so that it prints as an address
}

// NewKey returns a random key.
func NewKey() Key {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return Key{new(ed25519.NewKeyFromSeed(seed))}
}

// Public returns the key's public half, for Authority.SignNode.
func (k Key) Public() ed25519.PublicKey { return k.private.Public().(ed25519.PublicKey) }

// Request returns a certificate request in DER, for Authority.SignNodeRequest.
func (k Key) Request() ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, *k.private)
}

// Identity joins the key to the certificate signed for it and to the root, both
// in DER. It refuses parts that do not belong together.
func (k Key) Identity(certDER, rootDER []byte) (*Identity, error) {
	cert, certErr := x509.ParseCertificate(certDER)
	root, rootErr := x509.ParseCertificate(rootDER)
	if err := errors.Join(certErr, rootErr); err != nil {
		return nil, fmt.Errorf("reading a certificate: %w", err)
	}
	if !k.Public().Equal(cert.PublicKey) {
		return nil, errors.New("the certificate is for another key")
	}
	if err := cert.CheckSignatureFrom(root); err != nil {
		return nil, fmt.Errorf("the certificate is from another authority: %w", err)
	}
	identity := &Identity{}
	identity.held.Store(&credential{key: k, cert: cert, root: root})
	return identity, nil
}

// Identity is all that a server or a node needs for mutual TLS: its key, its
// certificate and the root. It is safe for concurrent use.
type Identity struct {
	held    atomic.Pointer[credential]
	reissue func() (*Identity, error) // for a server's
}

type credential struct {
	key        Key
	cert, root *x509.Certificate
}

func (i *Identity) now() *credential { return i.held.Load() }

// Become takes on the key and certificate of a renewal. Each later handshake shows them, under any of i's configurations.
func (i *Identity) Become(renewed *Identity) { i.held.Store(renewed.now()) }

// Key returns the identity's key.
func (i *Identity) Key() Key { return i.now().key }

// Certificate returns the identity's certificate, in DER.
func (i *Identity) Certificate() []byte { return i.now().cert.Raw }

// Expires returns when the certificate does.
func (i *Identity) Expires() time.Time { return i.now().cert.NotAfter }

// Expired reports whether it has.
func (i *Identity) Expired() bool { return time.Now().After(i.Expires()) }

// Due reports whether the certificate should be renewed: at half its life, and at once if it lasts as long as the root.
func (i *Identity) Due() bool {
	c := i.now()
	issued := c.cert.NotBefore.Add(clockSkew)
	return c.cert.NotAfter.Equal(c.root.NotAfter) || time.Since(issued) > c.cert.NotAfter.Sub(issued)/2
}

type storedIdentity struct {
	Version     int    `json:"version"`
	Seed        []byte `json:"seed"`
	Certificate []byte `json:"certificate"`
	Root        []byte `json:"root"`
}

// Encode returns the identity's stored form, which holds its key in the clear.
func (i *Identity) Encode() []byte {
	c := i.now()
	stored, _ := json.Marshal(storedIdentity{identityVersion, c.key.private.Seed(), c.cert.Raw, c.root.Raw}) // cannot fail
	return stored
}

// ParseIdentity reads what Encode wrote.
func ParseIdentity(data []byte) (*Identity, error) {
	var stored storedIdentity
	if json.Unmarshal(data, &stored) != nil || stored.Version != identityVersion || len(stored.Seed) != ed25519.SeedSize {
		return nil, errors.New("the identity is damaged, or was written by a newer Paddock")
	}
	return Key{new(ed25519.NewKeyFromSeed(stored.Seed))}.Identity(stored.Certificate, stored.Root)
}

// Node returns the node whose identity this is. For a server's it is empty.
func (i *Identity) Node() id.Node { return nodeOf(i.now().cert) }

// Fingerprint names the root that the identity trusts.
func (i *Identity) Fingerprint() string { return fingerprint(i.now().root) }

func nodeOf(cert *x509.Certificate) id.Node {
	if len(cert.DNSNames) != 1 {
		return ""
	}
	name, ok := strings.CutSuffix(cert.DNSNames[0], nodeSuffix)
	if !ok || !id.Node(name).Valid() {
		return ""
	}
	return id.Node(name)
}
