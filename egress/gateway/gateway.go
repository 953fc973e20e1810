// Package gateway is a sandbox's only way out. It answers the guest's DNS, takes
// over its TCP connections, applies its policy, and adds to requests the
// credentials that the guest never sees.
//
// A connection's path through the files is session.go, route.go, and then either
// relay.go, or inspect.go, http1.go or http2.go, exchange.go and response.go.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"paddock/egress/dial"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/tenants/id"
)

// The limits for each sandbox.
const (
	MaxConnections       = 512
	ConnectionsPerSecond = 1000 // more wait
	MaxRequests          = 512  // in flight
	MaxLookups           = 64   // in flight
	LookupsPerSecond     = 500
	MaxHeaderBytes       = 32 << 10 // of a request
	MaxSecretBytes       = 16 << 10 // of a value that is injected
)

const (
	handshakeTimeout = 30 * time.Second
	guestIdleTimeout = 10 * time.Minute
	// burstSeconds is how many seconds' worth of a rate may be spent at once.
	burstSeconds = 2
)

// Config is what a gateway needs. Dialer, Issuer, Secrets and Recorder are required.
type Config struct {
	Dialer   *dial.Dialer
	Issuer   *Issuer
	Secrets  Secrets
	Recorder Recorder
	Log      *slog.Logger
	// OriginalDestination says where the guest had addressed a connection. Nil
	// means asking the kernel, which redirected it.
	OriginalDestination func(net.Conn) (netip.AddrPort, error)
}

// Secrets finds the values that rules refer to.
type Secrets interface {
	// Resolve returns a secret as one sandbox sees it. The guest is shown the
	// message of a *fault.Error, and nothing of any other error.
	Resolve(ctx context.Context, sandbox id.Sandbox, ref policy.SecretRef) (Secret, error)
}

// A Secret is a value and the terms of its use. It prints and logs without the value.
type Secret struct {
	Value      string    `json:"-"`
	Hosts      []string  // the patterns that it may be sent to; none means any
	ExpiresAt  time.Time // zero means never
	CacheUntil time.Time // zero means that each request asks again
}

func (Secret) String() string { return "[secret]" }

// GoString implements fmt.GoStringer.
func (s Secret) GoString() string { return s.String() }

// A Recorder takes the gateway's decisions. *spool.Spool is one.
type Recorder interface {
	// Record must not wait.
	Record(spool.Entry)
	// Begin is called before a secret is sent, which its failure prevents.
	Begin(spool.Entry) error
	// Finish follows each Begin that succeeded.
	Finish(spool.Entry)
}

// Rules is what governs one sandbox.
type Rules struct {
	// Policy is nil to refuse everything.
	Policy *policy.Policy
	// SecretsVersion changes whenever a secret that the sandbox may use has.
	SecretsVersion int64
}

// A Gateway serves all the sandboxes of a worker. They share no connection, no
// secret and no answer from DNS.
type Gateway struct {
	config Config
	closed *policy.Policy
}

// New returns a gateway.
func New(config Config) *Gateway {
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.OriginalDestination == nil {
		config.OriginalDestination = originalDestination
	}
	closed, _ := policy.Compile(policy.None, policy.Profile{}, nil) // the empty profile is valid
	return &Gateway{config: config, closed: closed}
}
