package roles

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock/fleet/previews"
	"paddock/secrets/local"
)

func TestChoosingTheSandboxDomain(t *testing.T) {
	for _, c := range []struct {
		options         PreviewOptions
		publicURL, want string
	}{
		{PreviewOptions{Local: true}, "", "http://80-sb1.localhost:7480/"},
		{PreviewOptions{Local: true}, "http://localhost:7480", "http://80-sb1.localhost:7480/"},
		{PreviewOptions{Local: true, Domain: "lab.test"}, "", "http://80-sb1.lab.test:7480/"},
		{PreviewOptions{Domain: "example.net"}, "https://example.com", "https://80-sb1.example.net/"},
		{PreviewOptions{Domain: "example.net", CertFile: "c", KeyFile: "k"}, "", "https://80-sb1.example.net/"},
		{PreviewOptions{Domain: "example.com"}, "https://console.example.com", "a domain of their own"},
		{PreviewOptions{Domain: "example.com"}, "https://Example.com.:8443", "a domain of their own"},
		{PreviewOptions{Local: true}, "http://80-sb1.localhost", "a domain of their own"},
		{PreviewOptions{Domain: "*.example.net"}, "", "--sandbox-domain must be"},
		{PreviewOptions{CertFile: "c"}, "", "go together"},
	} {
		domain, err := c.options.check(c.publicURL, 7480)
		got := domain.URL("sb1", 80)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v with %q: got %s, want %s", c.options, c.publicURL, got, c.want)
		}
	}
}

func TestDevAnswersInPlainHTTPAndTLSOnOnePort(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := local.Open(t.TempDir())
	check(err)
	s := &Server{trust: trust{store: store}, previews: previews.New(previews.Config{Domain: previews.Domain{Name: localDomain}})}
	listener, err := net.Listen("tcp", anyLoopback)
	check(err)
	o := ServerOptions{Data: t.TempDir(), Previews: PreviewOptions{Local: true}, Log: slog.New(slog.DiscardHandler)}
	check(s.serveTenants(t.Context(), o, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto, " ", r.TLS != nil) })))
	defer s.front.close(t.Context())
	silent, err := net.Dial("tcp", listener.Addr().String()) // it must hold nobody up
	check(err)
	defer silent.Close()

	root, err := os.ReadFile(filepath.Join(o.Data, PreviewCAFile))
	check(err)
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "80-sb1.localhost"}}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(root)
	defer transport.CloseIdleConnections()
	for scheme, want := range map[string]string{"http": "HTTP/1.1 false", "https": "HTTP/2.0 true"} {
		response, err := (&http.Client{Transport: transport}).Get(scheme + "://" + listener.Addr().String())
		check(err)
		if got, _ := io.ReadAll(response.Body); string(got) != want {
			t.Errorf("%s: got %s", scheme, got)
		}
		response.Body.Close()
	}
}
