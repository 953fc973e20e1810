package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"paddock/api/client"
	"paddock/api/wire"
)

// The exit codes that are not a sandboxed command's own.
const (
	exitFailure  = 1
	exitUsage    = 2
	exitNotRun   = 125 // run, exec and shell: Paddock failed, not the command
	exitNotFound = 127 // as in a shell: the sandbox has no such program
	exitSignal   = 128 // plus the signal's number
)

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitError ends the program with a code, after printing err if there is one.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// execute runs the command line, reports its error, and returns the exit code.
func execute(ctx context.Context, root *cobra.Command) int {
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	stderr := cmd.ErrOrStderr()
	if signal, ok := endingSignal(ctx, err); ok {
		if left, ok := errors.AsType[*client.CleanupError](err); ok {
			report(stderr, left)
		}
		return exitSignal + int(signal)
	}
	if _, ok := errors.AsType[usageError](err); ok {
		report(stderr, err)
		fmt.Fprintf(stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{code: exitFailure, err: err}
	}
	if exit.err != nil {
		report(stderr, exit.err)
	}
	return exit.code
}

// endingSignal returns the signal that err is only the result of.
func endingSignal(ctx context.Context, err error) (syscall.Signal, bool) {
	cause, signalled := errors.AsType[interrupted](context.Cause(ctx))
	if signalled && (errors.Is(err, context.Canceled) || errors.Is(err, cause)) {
		return cause.signal, true
	}
	return syscall.SIGPIPE, errors.Is(err, errOutputClosed)
}

// report prints an error, and what to do about it where that is known.
func report(stderr io.Writer, err error) {
	problem, refused := errors.AsType[*wire.Problem](err)
	text := err.Error()
	if refused {
		// The server's line breaks must not pass for ours.
		text = strings.Replace(text, problem.Error(), escape(problem.Error()), 1)
	}
	prefix := "paddock: "
	for line := range strings.SplitSeq(text, "\n") {
		fmt.Fprintln(stderr, prefix+escape(strings.ReplaceAll(line, "\t", "  ")))
		prefix = "  "
	}
	if hint := hintFor(err); hint != "" {
		fmt.Fprintln(stderr, prefix+hint)
	}
}

func hintFor(err error) string {
	if _, cut := errors.AsType[*client.ConnectionError](err); cut && errors.Is(err, syscall.ECONNREFUSED) {
		return "No server is listening there. Start one with `make dev` or `sudo paddock dev`, or set PADDOCK_URL to yours."
	}
	problem, ok := errors.AsType[*wire.Problem](err)
	switch {
	case !ok:
		return ""
	case problem.Code == client.CodeUnexpectedResponse:
		return "Check that PADDOCK_URL or --url names a Paddock server."
	case problem.Status == http.StatusUnauthorized:
		return "Set PADDOCK_API_KEY or --api-key to a live key of this server."
	case problem.Status >= http.StatusInternalServerError && problem.RequestID != "":
		return "The server's log has this request as " + escape(problem.RequestID) + "."
	}
	return ""
}
