package proxies

import (
	"context"
	"crypto"
	"net"
	"net/netip"
	"os/exec"
	"time"

	"paddock/egress/dial"
	"paddock/egress/gateway"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/infra/bench/rig"
	"paddock/tenants/id"
)

// StartGateway serves at the address Gateway, until the process is stopped or
// the rig is closed. command must call ServeGateway.
func (r *Rig) StartGateway(ctx context.Context, command []string) (*rig.Process, error) {
	return r.spawn(ctx, exec.Command(command[0], command[1:]...), "gateway", Gateway)
}

// ServeGateway is the process that StartGateway starts: one sandbox's session,
// with the spool on disk. It runs in the rig's folder, until ctx ends.
func ServeGateway(ctx context.Context) error {
	config, err := gatewayConfig()
	if err != nil {
		return err
	}
	rule := policy.Rule{Host: originName, Inject: map[string]string{"Authorization": "Bearer ${secret.bench}"}}
	rules, err := policy.Compile("bench", policy.Profile{Allow: []policy.Rule{rule}}, nil)
	if err != nil {
		return err
	}
	log, err := spool.Open(spool.Config{Dir: "spool"})
	if err != nil {
		return err
	}
	config.Recorder = log
	queries, err := net.ListenPacket("udp4", netip.AddrPortFrom(Gateway, dnsPort).String())
	if err != nil {
		return err
	}
	defer queries.Close()
	listener, err := net.Listen("tcp4", https(Gateway).String())
	if err != nil {
		return err
	}
	session := gateway.New(config).Serve(id.New[id.Sandbox](), listener, queries, gateway.Rules{Policy: rules})
	defer session.Close()
	// Entries are read back and batched as in a worker, but there is no server to take them.
	log.Run(ctx, func(context.Context, []spool.Entry) error { return nil })
	return nil
}

func gatewayConfig() (gateway.Config, error) {
	authority, err := loadCertificate(".", authorityFile)
	if err != nil {
		return gateway.Config{}, err
	}
	issuer, err := gateway.NewIssuer(authority.Leaf.Raw, authority.PrivateKey.(crypto.Signer))
	return gateway.Config{
		Issuer: issuer, Secrets: oneSecret{},
		Dialer: dial.New(dial.Config{
			AllowPrivate: []netip.Prefix{netip.PrefixFrom(Direct, Direct.BitLen())}, Resolver: resolverAddress, Roots: poolOf(authority),
		}),
		// Nothing redirects here, for either proxy.
		OriginalDestination: func(conn net.Conn) (netip.AddrPort, error) { return netip.ParseAddrPort(conn.LocalAddr().String()) },
	}, err
}

type oneSecret struct{}

func (oneSecret) Resolve(context.Context, id.Sandbox, policy.SecretRef) (gateway.Secret, error) {
	return gateway.Secret{Value: credential, CacheUntil: time.Now().Add(time.Minute)}, nil
}
