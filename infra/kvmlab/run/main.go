// Command run tests the Firecracker driver on the real binaries; see package kvmlab.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"paddock/infra/kvmlab"
	"paddock/vm/image"
)

const (
	exitError       = 1
	exitInterrupted = 130
)

func main() { os.Exit(run()) }

func run() int {
	var o kvmlab.Options
	flag.StringVar(&o.FirecrackerDir, "firecracker-dir", os.Getenv("FIRECRACKER_DIR"), "the `folder` that holds firecracker and jailer")
	flag.StringVar(&o.CacheDir, "cache", cmp.Or(os.Getenv("PADDOCK_IMAGE_CACHE"), image.DefaultCacheDir), "the `folder` of cached images")
	flag.StringVar(&o.Pattern, "run", "", "run the tests that match this `pattern`, as go test does")
	flag.Func("suite", "run only the suites with these `names`: "+strings.Join(kvmlab.SuiteNames(), ","), func(names string) error {
		o.Suites = append(o.Suites, strings.Split(names, ",")...)
		return nil
	})
	inside := flag.String("inside", "", "used by the lab itself, to run the kit in this `folder`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	var code int
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *inside != "" && len(o.Suites) == 1:
		code, err = kvmlab.RunInside(ctx, *inside, o.Suites[0], os.Stdout)
	case o.FirecrackerDir == "":
		err = errors.New("give --firecracker-dir, a folder that holds firecracker and jailer")
	default:
		code, err = kvmlab.Run(ctx, o, os.Stdout)
	}
	switch {
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "kvmlab: interrupted")
		return exitInterrupted
	case err != nil:
		fmt.Fprintln(os.Stderr, "kvmlab:", err)
		return exitError
	}
	return code
}
