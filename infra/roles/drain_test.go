package roles

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/fleet"
	"paddock/fleet/nodes"
	"paddock/tenants"
	"paddock/tenants/id"
	"paddock/vm/guest/guesttest"
)

// gated is a command that prints a line, says that it has begun, waits for its gate, and prints another.
type gated string

func (g gated) command() string {
	return fmt.Sprintf("echo before; echo begun >>%[1]s.begun; until [ -e %[1]s ]; do sleep 0.02; done; echo after", g)
}

func (g gated) await(t *testing.T) {
	eventually(t, "the command has begun", func() bool {
		_, err := os.Stat(string(g) + ".begun")
		return err == nil
	})
}

func (g gated) open() { check(os.WriteFile(string(g), nil, 0o644)) }

func (g gated) verify(output string) error {
	if runs := string(must(os.ReadFile(string(g) + ".begun"))); output != "before\nafter\n" || runs != "begun\n" {
		return fmt.Errorf("%s: the output is %q, of the runs %q", filepath.Base(string(g)), output, runs)
	}
	return nil
}

func (g gated) exec(ctx context.Context, c *client.Client, sandbox string) error {
	result, err := c.Exec(ctx, sandbox, wire.Exec{Command: g.command()})
	if err != nil {
		return err
	}
	return g.verify(result.Stdout)
}

// follow closes attached at the first output.
func (g gated) follow(ctx context.Context, c *client.Client, sandbox, process string, attached chan struct{}) error {
	output, signal := "", sync.OnceFunc(func() { close(attached) })
	defer signal()
	for event, err := range c.ProcessEvents(ctx, sandbox, process, "") {
		if err != nil {
			return err
		}
		output += string(event.Stdout)
		signal()
	}
	return g.verify(output)
}

func TestWorkOutlastsMovesAndServers(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3, nil)
	host := guesttest.StartOnHost(t)
	s.agent = host.Address
	ctx, first := t.Context(), s.worker(nil)
	tenant, key := s.tenant()
	plain := s.client(0, key, client.WithoutRetries())
	sandbox := s.create(plain)
	second := s.worker(nil)
	gate := func(name string) gated { return gated(filepath.Join(host.Home, name)) }
	follow := func(group *errgroup.Group, g gated, c *client.Client) {
		process, attached := must(c.Start(ctx, sandbox, wire.StartProcess{Command: g.command()})).ID, make(chan struct{})
		group.Go(func() error { return g.follow(ctx, c, sandbox, process, attached) })
		<-attached
		g.await(t)
	}
	// balanced is a client behind a balancer, which takes the first server that accepts.
	balanced := func() *client.Client {
		return s.client(0, key, client.WithHTTPClient(&http.Client{Transport: &http.Transport{
			DialContext: func(context.Context, string, string) (conn net.Conn, err error) {
				for _, server := range s.servers {
					if conn, err = net.Dial("tcp", server.Address.String()); err == nil {
						break
					}
				}
				return conn, err
			},
		}}))
	}

	t.Run("a move", func(t *testing.T) {
		var group errgroup.Group
		exec, stream, late := gate("exec"), gate("stream"), gate("late")
		group.Go(func() error { return exec.exec(ctx, plain, sandbox) })
		exec.await(t)
		follow(&group, stream, plain)
		late.open()
		capturing, proceed := make(chan struct{}), make(chan struct{})
		first.locked(func() { first.onCapture = func() { capturing <- struct{}{}; <-proceed } })
		second.locked(func() {
			second.onStart = func() {
				if _, err := s.servers[1].fleet.Update(ctx, tenants.Operator(tenant), id.Sandbox(sandbox), fleet.Change{Remaining: new(time.Hour)}); err != nil {
					t.Errorf("a new timeout in mid-move: %v", err)
				}
			}
		})
		check(s.servers[0].nodes.SetIntent(ctx, first.node, nodes.Draining))
		<-capturing
		group.Go(func() error {
			err := late.exec(ctx, s.client(1, key, client.WithoutRetries()), sandbox)
			if !second.runs(sandbox) {
				return fmt.Errorf("a command did not wait for the move: %w", err)
			}
			return err
		})
		time.Sleep(100 * time.Millisecond)
		close(proceed)
		eventually(t, "the sandbox has moved", func() bool { return second.runs(sandbox) })
		exec.open()
		stream.open()
		if err := group.Wait(); err != nil {
			t.Error(err)
		}
	})

	t.Run("a server that has time", func(t *testing.T) {
		var work, streams, closing errgroup.Group
		server, exec, stream, resumed := s.servers[0], gate("exec2"), gate("stream2"), gate("resumed2")
		server.options.DrainDelay, server.options.DrainTimeout = time.Second, patience
		work.Go(func() error { return exec.exec(ctx, plain, sandbox) })
		exec.await(t)
		follow(&work, resumed, balanced())
		follow(&streams, stream, plain)
		other := s.create(plain)
		capturing, proceed := make(chan struct{}), make(chan struct{})
		second.locked(func() { second.onCapture = func() { capturing <- struct{}{}; <-proceed } })
		work.Go(func() error {
			_, err := plain.Checkpoint(ctx, other, wire.CreateCheckpoint{})
			return err
		})
		<-capturing

		closing.Go(server.Close)
		eventually(t, "/readyz fails", func() bool {
			reply, err := http.Get("http://" + server.Address.String() + "/readyz")
			check(err)
			defer reply.Body.Close()
			return reply.StatusCode == http.StatusServiceUnavailable
		})
		if err := streams.Wait(); !client.HasCode(err, "server_stopping") {
			t.Errorf("a stream ended with %v", err)
		}
		eventually(t, "the worker has left", func() bool { return second.uplink.link().address != server.RPCAddress.String() })
		close(proceed)
		for _, g := range []gated{exec, stream, resumed} {
			g.open()
		}
		if err := cmp.Or(work.Wait(), closing.Wait()); err != nil {
			t.Error(err)
		}
	})

	t.Run("a server that has none", func(t *testing.T) {
		var work, cut errgroup.Group
		repeated, once := gate("repeated3"), gate("once3")
		work.Go(func() error { return repeated.exec(ctx, balanced(), sandbox) })
		cut.Go(func() error { return once.exec(ctx, s.client(1, key, client.WithoutRetries()), sandbox) })
		repeated.await(t)
		once.await(t)
		check(s.servers[1].Close())
		if err := cut.Wait(); !client.HasCode(err, "server_stopping") {
			t.Errorf("a command ended with %v", err)
		}
		repeated.open()
		if err := work.Wait(); err != nil {
			t.Error(err)
		}
	})
}
