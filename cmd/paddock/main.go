// Command paddock runs Paddock, and is its command-line client.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echoWindow is how long after a signal another counts as the same one. sudo
// and timeout pass on a signal that the whole process group has already had.
const echoWindow = time.Second

func main() {
	// With this, a write to a closed pipe is an error, and clean-up still runs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(execute(signalContext(), newRoot()))
}

// interrupted is the cause of a context that a signal ended.
type interrupted struct{ signal syscall.Signal }

func (i interrupted) Error() string { return i.signal.String() }

// signalContext ends on SIGINT, SIGTERM or SIGHUP. A later one ends the program at once.
func signalContext() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		cancel(interrupted{(<-signals).(syscall.Signal)})
		time.Sleep(echoWindow)
		signal.Stop(signals)
	}()
	return ctx
}
