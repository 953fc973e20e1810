// Package proxies sets the egress gateway and nginx to the same job: to end a
// client's TLS, add a credential, and pass the request to an origin over TLS.
//
// The client is in one network namespace and the rest in another. A veth joins
// the two, and neither has any other way out.
package proxies

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"paddock/infra/bench/rig"
	"paddock/vm/network"
)

const (
	originName = "origin.bench.test"
	httpsPort  = 443
	// The origin refuses a request without this credential.
	credential    = "bench-4f1c9a7be2d0486ba35c71e9"
	authorization = "Bearer " + credential
)

// The addresses that a client can reach the origin through.
var (
	Gateway = netip.MustParseAddr("10.200.0.1")
	Nginx   = netip.MustParseAddr("10.200.0.2")
	Direct  = netip.MustParseAddr("10.200.0.3") // the origin itself
)

func https(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, httpsPort) }

// Rig is the namespaces, the origin, and the proxies that have been started.
type Rig struct {
	dir            string
	client, server network.Namespace
	undo           rig.Undo
}

// Start makes the namespaces and starts the origin. Its files go in a new folder in parent.
func Start(parent string) (_ *Rig, err error) {
	dir, err := os.MkdirTemp(parent, "proxies-")
	if err != nil {
		return nil, err
	}
	r := &Rig{dir: dir, client: network.At(filepath.Join(dir, "client.netns")), server: network.At(filepath.Join(dir, "server.netns"))}
	defer r.undo.OnError(&err)
	if err := errors.Join(writeCertificates(dir), r.makeNetwork()); err != nil {
		return nil, err
	}
	return r, r.startOrigin()
}

// Close stops everything and removes the namespaces. The files remain.
func (r *Rig) Close() error { return r.undo.Run() }

// spawn starts a proxy, and waits until it accepts connections at addr.
func (r *Rig) spawn(ctx context.Context, cmd *exec.Cmd, name string, addr netip.Addr) (process *rig.Process, err error) {
	cmd.Dir = r.dir
	err = r.server.Do(func() (err error) {
		process, err = rig.Start(cmd, filepath.Join(r.dir, name+".log"))
		return err
	})
	if err != nil {
		return nil, err
	}
	r.undo.Add(process.Stop)
	return process, rig.Await(ctx, name, func() (bool, error) {
		conn, err := r.client.Dial(ctx, https(addr))
		if err == nil {
			conn.Close()
		}
		return err == nil, process.Err()
	})
}
