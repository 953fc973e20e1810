package ca

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"paddock/secrets"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// IntermediateLifetime is how long a worker's intermediate lasts. A worker asks
// for the next well before then.
const IntermediateLifetime = 48 * time.Hour

const interceptionPath secrets.Path = "platform/ca/interception"

const (
	interceptionVersion = 1

	// guestClockSkew is how far an intermediate is dated back.
	guestClockSkew = time.Hour
)

// Interception is the authority that guests trust, so that the egress gateway
// can open their TLS. It shares nothing with Authority. Only servers hold it: a
// worker signs for hosts with a key of its own, under a short-lived intermediate.
// The root is in every snapshot, so it never changes. It is safe for concurrent use.
type Interception struct {
	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

type storedInterception struct {
	Version     int    `json:"version"`
	Key         []byte `json:"key"`
	Certificate []byte `json:"certificate"`
}

// OpenInterception returns the authority kept in store, making it on first use.
func OpenInterception(ctx context.Context, store secrets.Store) (*Interception, error) {
	data, err := secrets.GetOrCreate(ctx, store, interceptionPath, newInterceptionRoot)
	if err != nil {
		return nil, fmt.Errorf("opening the interception authority: %w", err)
	}
	var stored storedInterception
	if json.Unmarshal(data, &stored) == nil && stored.Version == interceptionVersion {
		root, rootErr := x509.ParseCertificate(stored.Certificate)
		key, keyErr := x509.ParseECPrivateKey(stored.Key)
		if rootErr == nil && keyErr == nil && key.PublicKey.Equal(root.PublicKey) {
			return &Interception{root: root, key: key}, nil
		}
	}
	return nil, errors.New("the interception authority is damaged, or was written by a newer Paddock")
}

// Strict verifiers want critical basic constraints, a key usage and key
// identifiers on each authority. crypto/x509 adds all but the usage by itself.
func newInterceptionRoot() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Verifiers find a root by its name, so no two installations share one.
		Subject:               pkix.Name{Organization: []string{"Paddock"}, CommonName: "Paddock egress root " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().AddDate(rootYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLen:            1,
	}
	root, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	return json.Marshal(storedInterception{Version: interceptionVersion, Key: private, Certificate: root})
}

// RootPEM returns the root certificate, for a guest's trust store.
func (i *Interception) RootPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.root.Raw})
}

// SignIntermediate returns, in DER, a certificate with which the holder of a
// P-256 key can sign TLS servers' certificates, and no further authority's.
func (i *Interception) SignIntermediate(node id.Node, key crypto.PublicKey) ([]byte, error) {
	if !node.Valid() {
		return nil, fault.Invalidf("%.64q is not a node's ID", node)
	}
	if public, ok := key.(*ecdsa.PublicKey); !ok || public == nil || public.Curve != elliptic.P256() {
		return nil, fault.Invalidf("a node's interception key must be ECDSA on P-256")
	}
	now := time.Now()
	return x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Paddock"}, CommonName: "Paddock egress " + string(node)},
		NotBefore:             now.Add(-guestClockSkew),
		NotAfter:              now.Add(IntermediateLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, i.root, key, i.key)
}
