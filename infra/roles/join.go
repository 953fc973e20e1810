package roles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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
	// renewPeriod is how often a worker looks whether its certificate is due, and tries again.
	renewPeriod = time.Second
	// maxRenewPause is the longest between two tries.
	maxRenewPause = time.Minute
)

func identityPath(o WorkerOptions) string { return filepath.Join(o.Data, "identity") }

// nodeIdentity returns the identity that the worker got when it joined. It joins if it has not, or if that has expired.
func nodeIdentity(ctx context.Context, o WorkerOptions) (*ca.Identity, error) {
	fingerprint, _, wellFormed := strings.Cut(o.JoinToken, workerpb.JoinTokenSeparator)
	saved, err := os.ReadFile(identityPath(o))
	switch {
	case errors.Is(err, fs.ErrNotExist) && wellFormed:
		return join(ctx, o, fingerprint, ca.NewKey(), nil)
	case errors.Is(err, fs.ErrNotExist):
		return nil, errors.New("this worker has not joined yet: give --join-token what `paddock admin join-token` prints")
	case err != nil:
		return nil, err
	}
	identity, err := ca.ParseIdentity(saved)
	switch {
	case err != nil:
		return nil, err
	case wellFormed && identity.Fingerprint() != fingerprint:
		return nil, fmt.Errorf("this worker has joined other servers, with another secret store; to leave them, delete %s", identityPath(o))
	case identity.Expired():
		return rejoin(ctx, o, identity)
	}
	return identity, nil
}

// rejoin trades an expired certificate and a join token for a new certificate of the same node.
func rejoin(ctx context.Context, o WorkerOptions, expired *ca.Identity) (identity *ca.Identity, err error) {
	if o.JoinToken == "" {
		err = errors.New("there is no join token")
	} else {
		identity, err = join(ctx, o, expired.Fingerprint(), expired.Key(), expired.Certificate())
	}
	if err != nil {
		return nil, fmt.Errorf("this node's certificate expired at %s; to get another, start the worker with a fresh --join-token: %w",
			expired.Expires().UTC().Format(time.RFC3339), err)
	}
	return identity, nil
}

func join(ctx context.Context, o WorkerOptions, fingerprint string, key ca.Key, former []byte) (*ca.Identity, error) {
	all := newServers(o.Servers, ca.JoinConfig(fingerprint), o.Log)
	defer all.close()
	identity, err := certify(ctx, o, key, func(ctx context.Context, request []byte) (*workerpb.JoinResponse, error) {
		return controlClient(all).Join(ctx, &workerpb.JoinRequest{Token: o.JoinToken, CertificateRequest: request, Renews: true, FormerCertificate: former})
	})
	if err != nil {
		return nil, fmt.Errorf("join the server at %s: %w", strings.Join(o.Servers, ", "), err)
	}
	return identity, nil
}

// certify has a server sign a key, and stores the result.
func certify(ctx context.Context, o WorkerOptions, key ca.Key, ask func(context.Context, []byte) (*workerpb.JoinResponse, error)) (*ca.Identity, error) {
	request, err := key.Request()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	reply, err := ask(ctx, request)
	if err != nil {
		return nil, err
	}
	identity, err := key.Identity(reply.GetCertificate(), reply.GetRoot())
	if err != nil {
		return nil, err
	}
	return identity, writeFile(identityPath(o), identity.Encode(), nil)
}

// keepCertified renews a worker's identity, with a new key, whenever it is due.
func (c *closers) keepCertified(o WorkerOptions, identity *ca.Identity, all *servers) {
	var tried time.Time
	var failure error
	c.every(renewPeriod, "renew the node's certificate", o.Log, func(ctx context.Context) error {
		if !identity.Due() || time.Since(tried) < min(time.Until(identity.Expires()).Abs()/10, maxRenewPause) {
			return failure
		}
		var next *ca.Identity
		if tried = time.Now(); identity.Expired() {
			if next, failure = rejoin(ctx, o, identity); failure != nil && ctx.Err() == nil {
				o.Log.Error("this node is cut off from its servers", "error", failure)
			}
		} else {
			next, failure = certify(ctx, o, ca.NewKey(), func(ctx context.Context, request []byte) (*workerpb.JoinResponse, error) {
				return controlClient(all).Renew(ctx, &workerpb.RenewRequest{CertificateRequest: request})
			})
		}
		if failure == nil {
			identity.Become(next)
			all.reconnect()
			o.Log.Info("the node's certificate is renewed", "expires", identity.Expires())
		}
		return failure
	})
}

var rpcOptions = connect.WithClientOptions(connect.WithReadMaxBytes(workerpb.MaxMessageBytes), connect.WithAcceptCompression("gzip", nil, nil))

func controlClient(transport http.RoundTripper) workerpb.ControlServiceClient {
	return workerpb.NewControlServiceClient(&http.Client{Transport: transport}, "https://"+workerpb.ServerHost, rpcOptions)
}

func usageClient(transport http.RoundTripper) workerpb.UsageServiceClient {
	return workerpb.NewUsageServiceClient(&http.Client{Transport: transport}, "https://"+workerpb.ServerHost, rpcOptions)
}

// bucketTransport follows a signed URL to one of the worker's servers, or to an S3 service.
type bucketTransport struct{ server, s3 http.RoundTripper }

func (t bucketTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == workerpb.ServerHost {
		return t.server.RoundTrip(request)
	}
	return t.s3.RoundTrip(request)
}
