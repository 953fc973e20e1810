package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"paddock/api/client"
	"paddock/api/wire"
)

// acceptPause is the wait after a failure to accept, as when the process is out of files.
const acceptPause = 100 * time.Millisecond

// forwarding is one local listener, and the port that it leads to.
type forwarding struct {
	Local string `json:"local"`
	Port  int    `json:"port"`

	listener net.Listener
}

func newForwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "forward ID [LOCAL:]PORT...", Short: "Carry TCP ports of a sandbox to this machine", Args: atLeast(2),
		Long: `Carry TCP ports of a sandbox to this machine, until Ctrl-C.

LOCAL is the port to listen on. It is PORT by default, and 0 takes a free one.`,
		Example: "  paddock sandbox forward $id 5432\n  paddock sandbox forward $id 8080:3000 0:9229",
	}
	out := newPrinter(cmd)
	bind := cmd.Flags().String("bind", "127.0.0.1", "the local `address` to listen on; whoever reaches it reaches the ports")
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		all, err := parseForwardings(*bind, args[1:])
		if err != nil {
			return err
		}
		noteInherited(cmd, "bind")
		if err := checkSandbox(ctx, c, args[0]); err != nil {
			return err
		}
		var rows [][]string
		for i := range all {
			f := &all[i]
			if f.listener, err = net.Listen("tcp", f.Local); err != nil {
				return fmt.Errorf("%w\nChoose another local port, as in 0:%d", err, f.Port)
			}
			defer f.listener.Close()
			f.Local = f.listener.Addr().String()
			rows = append(rows, []string{f.Local, "->", args[0] + ":" + strconv.Itoa(f.Port)})
		}
		if err := out.print(wire.List[forwarding]{Items: all}, rows...); err != nil {
			return err
		}
		ctx, end := context.WithCancelCause(ctx)
		defer end(nil)
		var serving sync.WaitGroup
		for _, f := range all {
			serving.Go(func() {
				f.serve(ctx, c, args[0], func(err error) {
					if isFinal(err) {
						end(err)
					} else if ctx.Err() == nil {
						notify(cmd, "port %d: %v", f.Port, err)
					}
				})
			})
		}
		serving.Wait()
		return context.Cause(ctx)
	})
}

func parseForwardings(bind string, args []string) (all []forwarding, _ error) {
	if bind == "" {
		return nil, usagef("--bind is empty; 0.0.0.0 is every address")
	}
	for _, arg := range args {
		local, remote, paired := strings.Cut(arg, ":")
		if !paired {
			remote = local
		}
		port, err := parsePort(remote)
		if err == nil && local != "0" {
			_, err = parsePort(local)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, forwarding{Local: net.JoinHostPort(bind, local), Port: port})
	}
	return all, nil
}

// checkSandbox fails early on a sandbox that is gone. A key may be allowed to connect and not to read.
func checkSandbox(ctx context.Context, c *client.Client, id string) error {
	sandbox, err := c.Sandbox(ctx, id)
	switch {
	case client.HasCode(err, "missing_scope"):
		return nil
	case sandbox.State == wire.Deleted || sandbox.State == wire.Failed:
		return fmt.Errorf("the sandbox is %s", sandbox.State)
	}
	return err
}

// isFinal reports whether no later connection can succeed either.
func isFinal(err error) bool {
	problem, ok := errors.AsType[*wire.Problem](err)
	return ok && (problem.Code == "sandbox_deleted" || problem.Code == "sandbox_failed" ||
		problem.Status >= http.StatusBadRequest && problem.Status <= http.StatusNotFound)
}

// serve accepts connections until ctx ends.
func (f forwarding) serve(ctx context.Context, c *client.Client, sandbox string, failed func(error)) {
	defer context.AfterFunc(ctx, func() { f.listener.Close() })()
	for ctx.Err() == nil {
		conn, err := f.listener.Accept()
		if err != nil {
			failed(err)
			time.Sleep(acceptPause)
			continue
		}
		go func() {
			local := conn.(*net.TCPConn)
			defer local.Close()
			port, err := c.DialPort(ctx, sandbox, f.Port)
			if err == nil {
				defer port.Close()
				err = port.Join(ctx, local)
			}
			if err != nil {
				_ = local.SetLinger(0) // a reset, which no program takes for the end of a reply
				failed(err)
			}
		}()
	}
}
