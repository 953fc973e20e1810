// Package guest is the agent in a sandbox. As the initramfs's /init it brings
// the machine up, and then serves the host's calls for as long as the VM lives.
package guest

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"paddock/vm/guest/account"
	"paddock/vm/guest/files"
	"paddock/vm/guest/process"
	"paddock/vm/guest/relay"
	"paddock/vm/guest/server"
	"paddock/vm/guest/system"
	"paddock/vm/guest/workload"
	"paddock/vm/guestpb"
)

const maxThreadsRunning = 2

// Run boots the machine and serves the host. It returns only on a fatal error.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as PID 1 of a sandbox's VM")
	}
	runtime.GOMAXPROCS(min(runtime.NumCPU(), maxThreadsRunning))
	debug.SetMemoryLimit(workload.AgentReserveBytes)
	outliveSignals()

	if err := system.Boot(); err != nil {
		return err
	}
	load, err := workload.Divide(system.CgroupRoot)
	if err != nil {
		return fmt.Errorf("setting up cgroups: %w", err)
	}
	defer load.Close()
	accounts := account.NewSource("/etc")
	processes, err := process.NewTable(load, accounts)
	if err != nil {
		return err
	}
	self, host := netip.MustParseAddr(guestpb.GuestAddr), netip.MustParseAddr(guestpb.HostAddr)
	relayed, err := server.Listen(netip.AddrPortFrom(self, guestpb.RelayPort), host)
	if err != nil {
		return err
	}
	calls, err := server.Listen(netip.AddrPortFrom(self, guestpb.AgentPort), host)
	if err != nil {
		return err
	}
	agent := server.New(processes, files.New(accounts), system.Machine{})
	local := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback(), self}
	go relay.Relay{Addresses: local, Track: agent.Track}.Serve(relayed)
	return agent.Serve(calls)
}

// outliveSignals keeps a stray `kill 1` from ending the VM. The signals are
// caught, not ignored, because children would inherit ignoring them.
func outliveSignals() {
	signal.Notify(make(chan os.Signal, 1),
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP,
		syscall.SIGABRT, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGPIPE,
		syscall.SIGTERM, syscall.SIGSTKFLT, syscall.SIGSYS)
}
