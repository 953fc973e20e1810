package ca_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"paddock/secrets/ca"
	"paddock/secrets/local"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, dir string) *ca.Authority {
	return must(ca.Open(t.Context(), must(local.Open(dir))))
}

// join gives a new node its identity, as it would read it back from its disk.
func join(authority *ca.Authority) *ca.Identity {
	key := ca.NewKey()
	cert := must(authority.SignNodeRequest(id.New[id.Node](), must(key.Request())))
	return must(ca.ParseIdentity(must(key.Identity(cert, authority.Root())).Encode()))
}

// call makes a request over loopback, and returns the node that the listener saw.
func call(listener, dialer *tls.Config) (id.Node, error) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		node, _ := ca.PeerNode(r.TLS)
		_, _ = io.WriteString(w, string(node))
	}))
	server.TLS, server.Config.ErrorLog = listener, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	client := http.Client{Transport: &http.Transport{TLSClientConfig: dialer, DisableKeepAlives: true}}
	reply, err := client.Get(server.URL)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return id.Node(body), err
}

func TestWhoMayTalkToWhom(t *testing.T) {
	dir := t.TempDir()
	ours, theirs := open(t, dir), open(t, t.TempDir())
	server, otherServer := must(open(t, dir).IssueServer()), must(ours.IssueServer())
	node, neighbour := join(ours), join(ours)
	foreignServer, foreignNode := must(theirs.IssueServer()), join(theirs)

	certificateOf := func(identity *ca.Identity) *tls.Certificate { return must(identity.AcceptNodes().GetCertificate(nil)) }
	showing := func(config *tls.Config, cert *tls.Certificate) *tls.Config {
		config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return cert, nil }
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
		return config
	}
	borrowed := certificateOf(foreignServer)
	borrowed.Certificate[1] = ours.Root()
	borrowedRoot := showing(foreignServer.AcceptNodes(), borrowed)
	old := node.DialServer()
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12

	for name, pair := range map[string][2]*tls.Config{
		"node calls node":                {node.AcceptServers(), neighbour.DialNode(node.Node())},
		"nobody calls node":              {node.AcceptServers(), showing(server.DialNode(node.Node()), &tls.Certificate{})},
		"foreign server calls node":      {node.AcceptServers(), showing(server.DialNode(node.Node()), certificateOf(foreignServer))},
		"the wrong node answers":         {neighbour.AcceptServers(), server.DialNode(node.Node())},
		"a node answers for a server":    {neighbour.AcceptNodes(), node.DialServer()},
		"a foreign server answers":       {foreignServer.AcceptNodes(), node.DialServer()},
		"server calls server":            {server.AcceptNodes(), otherServer.DialServer()},
		"a node answers a join":          {node.AcceptNodes(), ca.JoinConfig(ours.Fingerprint())},
		"a foreign server answers joins": {foreignServer.AcceptNodes(), ca.JoinConfig(ours.Fingerprint())},
		"a borrowed root answers a join": {borrowedRoot, ca.JoinConfig(ours.Fingerprint())},
		"a join with no fingerprint":     {server.AcceptNodes(), ca.JoinConfig("")},
		"TLS 1.2":                        {server.AcceptNodes(), old},
	} {
		if _, err := call(pair[0], pair[1]); err == nil {
			t.Errorf("%s: the call went through", name)
		}
	}
	if peer, _ := call(server.AcceptNodes(), showing(node.DialServer(), certificateOf(foreignNode))); peer != "" {
		t.Errorf("a foreign node was taken for %s", peer)
	}

	if peer, err := call(server.AcceptNodes(), node.DialServer()); err != nil || peer != node.Node() || !peer.Valid() {
		t.Errorf("node calls server: %q, %v", peer, err)
	}
	if peer, err := call(node.AcceptServers(), server.DialNode(node.Node())); err != nil || peer != "" {
		t.Errorf("server calls node: %q, %v", peer, err)
	}
	if peer, err := call(server.AcceptNodes(), ca.JoinConfig(ours.Fingerprint())); err != nil || peer != "" {
		t.Errorf("a join: %q, %v", peer, err)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	authority, node := open(t, t.TempDir()), id.New[id.Node]()
	request := must(ca.NewKey().Request())
	tampered := bytes.Clone(request)
	tampered[len(tampered)-1] ^= 1
	for name, bad := range map[string][]byte{"empty": nil, "tampered": tampered, "huge": make([]byte, 1<<20)} {
		if _, err := authority.SignNodeRequest(node, bad); !fault.Is(err, fault.Invalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := authority.SignNodeRequest("*", request); !fault.Is(err, fault.Invalid) {
		t.Errorf("a wildcard as the node: %v", err)
	}
	if _, err := authority.SignNode(node, []byte("key")); !fault.Is(err, fault.Invalid) {
		t.Errorf("a key of another type: %v", err)
	}
}

func TestIdentityRefusesPartsThatDoNotMatch(t *testing.T) {
	ours, theirs, key := open(t, t.TempDir()), open(t, t.TempDir()), ca.NewKey()
	cert := must(ours.SignNode(id.New[id.Node](), key.Public()))
	if _, err := ca.NewKey().Identity(cert, ours.Root()); err == nil {
		t.Error("another key was accepted")
	}
	if _, err := key.Identity(cert, theirs.Root()); err == nil {
		t.Error("another root was accepted")
	}
	if _, err := ca.ParseIdentity([]byte(`{"version":1,"seed":"AA=="}`)); err == nil {
		t.Error("a damaged identity was accepted")
	}
}
