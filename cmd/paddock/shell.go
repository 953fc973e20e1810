package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"paddock/api/client"
	"paddock/api/wire"
)

const (
	loginShell      = `exec "${SHELL:-/bin/sh}" -l`
	maxTerminalSide = 1000 // the API's limit on rows and on columns
)

func newShellCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "shell ID [flags] [-- CMD...]", Short: "Open a terminal in a sandbox, with a login shell or a command", Args: atLeast(1)}
	start := addProcessFlags(cmd.Flags())
	addEnvFlag(cmd.Flags(), start)
	return ownFailuresApart(withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		if setCommand(start, args[1:]); len(args) == 1 {
			start.Command = loginShell
		}
		exit, err := streamTerminal(ctx, cmd, c, args[0], *start)
		return commandOutcome(cmd, exit, err)
	}))
}

// streamTerminal keeps the local terminal, if there is one, raw until it returns.
func streamTerminal(ctx context.Context, cmd *cobra.Command, c *client.Client, sandbox string, start wire.StartProcess) (wire.Exit, error) {
	start.PTY = &wire.PTY{}
	stdio := client.Stdio{Stdin: cmd.InOrStdin(), Stdout: stdout(cmd), OnGap: func(bytes int64) {
		fmt.Fprintf(stderr(cmd), "\r\npaddock: %d bytes of output were dropped here\r\n", bytes)
	}}
	if fd, ok := terminalOf(stdio.Stdin); ok {
		saved, err := term.MakeRaw(fd)
		if err != nil {
			return wire.Exit{}, err
		}
		defer func() { _ = term.Restore(fd, saved) }() // it fails only if the terminal has gone
		watchCtx, stop := context.WithCancel(ctx)
		defer stop()
		stdio.Resize = watchSize(watchCtx, fd)
		start.PTY = new(terminalSize(fd))
	}
	return c.Stream(ctx, sandbox, start, stdio)
}

// terminalSize leaves an unknown size at 0, which is the server's default.
func terminalSize(fd int) wire.PTY {
	cols, rows, err := term.GetSize(fd)
	if err != nil {
		return wire.PTY{}
	}
	return wire.PTY{Cols: min(cols, maxTerminalSide), Rows: min(rows, maxTerminalSide)}
}

// watchSize sends the terminal's size after each change, until ctx ends.
func watchSize(ctx context.Context, fd int) <-chan wire.PTY {
	changes, sizes := make(chan os.Signal, 1), make(chan wire.PTY)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changes)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-changes:
				select {
				case <-ctx.Done():
				case sizes <- terminalSize(fd):
				}
			}
		}
	}()
	return sizes
}
