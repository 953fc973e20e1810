package ca

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"paddock/tenants/id"
)

// AcceptNodes is for a server's listener. It admits nodes, and also clients
// with no certificate, so that a new worker can join. So every call but the
// join must ask PeerNode who is calling.
func (i *Identity) AcceptNodes() *tls.Config {
	config := i.config()
	config.ClientAuth = tls.VerifyClientCertIfGiven
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if _, ok := PeerNode(&state); !ok && len(state.PeerCertificates) > 0 {
			return errors.New("the peer is not a node")
		}
		return nil
	}
	return config
}

// AcceptServers is for a worker's listener. It admits servers only, never
// another node.
func (i *Identity) AcceptServers() *tls.Config {
	config := i.config()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return state.PeerCertificates[0].VerifyHostname(serverName)
	}
	return config
}

// DialNode is for a server's calls to a worker. It accepts that very node,
// at any address, and no other.
func (i *Identity) DialNode(node id.Node) *tls.Config {
	config := i.config()
	config.ServerName = string(node) + nodeSuffix
	return config
}

// DialServer is for a worker's calls to a server.
func (i *Identity) DialServer() *tls.Config {
	config := i.config()
	config.ServerName = serverName
	return config
}

func (i *Identity) config() *tls.Config {
	roots := poolOf(i.now().root)
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		RootCAs:              roots,
		ClientCAs:            roots,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return i.present() },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return i.present() },
	}
}

// present sends the root with the certificate, for JoinConfig's sake.
func (i *Identity) present() (*tls.Certificate, error) {
	if i.reissue != nil && i.Due() {
		renewed, err := i.reissue()
		if err != nil {
			return nil, err
		}
		i.Become(renewed)
	}
	c := i.now()
	return &tls.Certificate{Certificate: [][]byte{c.cert.Raw, c.root.Raw}, PrivateKey: *c.key.private, Leaf: c.cert}, nil
}

// JoinConfig is for a worker that has no identity yet. It accepts only a server
// of the authority with the given fingerprint.
func JoinConfig(rootFingerprint string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		ServerName:         serverName,
		InsecureSkipVerify: true, // VerifyConnection does it, once the root has arrived
		VerifyConnection: func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			at := slices.IndexFunc(chain, func(cert *x509.Certificate) bool { return fingerprint(cert) == rootFingerprint })
			if at < 0 {
				return fmt.Errorf("the server does not belong to the authority %q", rootFingerprint)
			}
			_, err := chain[0].Verify(x509.VerifyOptions{Roots: poolOf(chain[at]), DNSName: serverName})
			return err
		},
	}
}

// PeerNode returns the node at the other end of a connection, if it proved to
// be one. state may be nil, as in a request that came without TLS.
func PeerNode(state *tls.ConnectionState) (id.Node, bool) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return "", false
	}
	node := nodeOf(state.VerifiedChains[0][0])
	return node, node != ""
}

func poolOf(root *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(root)
	return pool
}
