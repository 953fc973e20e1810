package roles

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"connectrpc.com/connect"

	"paddock/fleet/workerpb"
	"paddock/secrets/ca"
)

const (
	joinTimeout = 30 * time.Second
	dialTimeout = 10 * time.Second
	pingAfter   = 15 * time.Second
)

// nodeIdentity returns the identity that the worker got when it joined, and joins if it has not.
func nodeIdentity(ctx context.Context, o WorkerOptions) (*ca.Identity, error) {
	path := filepath.Join(o.Data, "identity")
	fingerprint, _, wellFormed := strings.Cut(o.JoinToken, workerpb.JoinTokenSeparator)
	saved, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		if err != nil {
			return nil, err
		}
		identity, err := ca.ParseIdentity(saved)
		if err == nil && wellFormed && identity.Fingerprint() != fingerprint {
			err = fmt.Errorf("this worker has joined other servers, with another secret store; to leave them, delete %s", path)
		}
		return identity, err
	}
	if !wellFormed {
		return nil, errors.New("this worker has not joined yet: give --join-token what `paddock admin join-token` prints")
	}
	key := ca.NewKey()
	request, err := key.Request()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	transport := serverTransport(o.Server, ca.JoinConfig(fingerprint))
	defer transport.CloseIdleConnections()
	reply, err := controlClient(transport).Join(ctx, &workerpb.JoinRequest{Token: o.JoinToken, CertificateRequest: request})
	if err != nil {
		return nil, fmt.Errorf("join the server at %s: %w", o.Server, err)
	}
	identity, err := key.Identity(reply.GetCertificate(), reply.GetRoot())
	if err != nil {
		return nil, err
	}
	return identity, writeFile(path, identity.Encode(), nil)
}

// serverTransport takes every request to the server at address, over HTTP/1.1.
func serverTransport(address string, config *tls.Config) *http.Transport {
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout, KeepAlive: pingAfter}, Config: config}
	return &http.Transport{
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		},
		MaxIdleConnsPerHost: 16, IdleConnTimeout: idleTimeout / 2, DisableCompression: true,
	}
}

func controlClient(transport *http.Transport) workerpb.ControlServiceClient {
	return workerpb.NewControlServiceClient(&http.Client{Transport: transport}, "https://"+workerpb.ServerHost,
		connect.WithReadMaxBytes(workerpb.MaxMessageBytes), connect.WithAcceptCompression("gzip", nil, nil))
}

// bucketTransport follows a signed URL to the worker's own server, or to an S3 service.
type bucketTransport struct{ server, s3 http.RoundTripper }

func (t bucketTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == workerpb.ServerHost {
		return t.server.RoundTrip(request)
	}
	return t.s3.RoundTrip(request)
}
