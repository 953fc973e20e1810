package vmtest

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"paddock/vm"
	"paddock/vm/guestpb"
	"paddock/vm/network"
)

func testConfinement(r *rig) {
	m, other := r.start("a", r.template), r.restore("b", r.template)
	spec, pid := r.driver.spec(m.ID()), r.vmm(m)
	if spec.UID == 0 || spec.UID == r.driver.spec(other.ID()).UID {
		r.Errorf("the uid %d is not the machine's own", spec.UID)
	}
	pids, err := spec.Cgroup.PIDs()
	r.must(err)
	for _, pid := range pids {
		status := r.read(fmt.Sprintf("/proc/%d/status", pid))
		ids := strings.Repeat(fmt.Sprint("\t", spec.UID), 4) + "\n"
		for _, want := range []string{"Uid:" + ids, "Gid:" + ids, "CapEff:\t0000000000000000\n"} {
			if !strings.Contains(status, want) {
				r.Errorf("no %q in:\n%s", want, status)
			}
		}
	}
	if session, err := unix.Getsid(pid); err != nil || session != pid {
		r.Errorf("the VMM %d is in the session %d (%v)", pid, session, err)
	}
	inside, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	r.must(err)
	if pinned, err := os.Stat(m.Netns().Path()); err != nil || !os.SameFile(inside, pinned) {
		r.Errorf("the VMM is outside its network namespace (%v)", err)
	}
	for _, dir := range spec.Cgroup.Dirs() {
		if !slices.Contains(strings.Fields(r.read(dir+"/cgroup.procs")), fmt.Sprint(pid)) {
			r.Errorf("the VMM is outside %s", dir)
		}
	}
	r.must(m.SetBackground(true))
	r.must(m.SetBackground(false))
}

func testNetwork(r *rig) {
	m, neighbour := r.start("a", r.template), r.restore("b", r.template)
	// Each address is in one of the two namespaces, and is listened on there.
	const nearby, distant = "192.0.2.1", "192.0.2.2"
	r.listen(m.Netns(), nearby)
	r.listen(neighbour.Netns(), distant)
	for _, address := range []string{guestpb.HostAddr, nearby, distant} {
		r.wantOutput(m, fmt.Sprintf(`exec 2>&1; refused() { [[ $1 == *'Connection refused'* ]] && echo refused || echo "$1"; }
			refused "$( (: >/dev/tcp/%s/8080) 2>&1)"
			refused "$( (exec 3<>/dev/udp/%[1]s/8080; echo >&3; read -t 60 <&3) 2>&1)"`, address), "refused\nrefused")
	}
	r.must(m.Netns().Do(func() error {
		links, err := net.Interfaces()
		if len(links) != 2 || links[0].Name != "lo" || links[1].Name != network.TapName {
			r.Errorf("the namespace has the links %v", links)
		}
		return err
	}))
}

// listen adds an address to a namespace, and listens on all that it has.
func (r *rig) listen(namespace network.Namespace, address string) {
	r.Helper()
	r.must(namespace.Do(func() error {
		lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
		if err := netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(address))}); err != nil {
			return err
		}
		tcp, err := net.Listen("tcp4", ":8080")
		if err != nil {
			return err
		}
		r.Cleanup(func() { tcp.Close() })
		udp, err := net.ListenPacket("udp4", ":8080")
		if err == nil {
			r.Cleanup(func() { udp.Close() })
		}
		return err
	}))
}

func testMemoryLimit(r *rig) {
	m := r.start("a", r.template)
	group := r.driver.spec(m.ID()).Cgroup
	limit := int64(Small.MemoryMiB+vm.OverheadMiB) << 20
	before, err := m.Usage()
	r.must(err)

	// This dirties all of the guest's memory, and more page cache than the limit.
	Run(r.T, m, fmt.Sprintf("dd if=/dev/zero of=/root/big bs=1M count=%d conv=fsync", limit>>20))
	after, err := m.Usage()
	r.must(err)
	if after.MemoryBytes <= 0 || after.MemoryBytes > limit || after.CPU <= before.CPU ||
		after.WrittenBytes-before.WrittenBytes < limit || after.DiskBytes-before.DiskBytes < limit/2 {
		r.Errorf("writing %d bytes took the usage from %+v to %+v", limit, before, after)
	}

	// A process beside the VMM passes the limit, and the VMM is the one to pay.
	r.must(os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", r.vmm(m)), []byte("1000"), 0))
	hog := &exec.Cmd{Args: []string{"dd", "if=/dev/zero", "of=/dev/null", "count=1", fmt.Sprint("bs=", limit+32<<20)}}
	r.must(group.Start(hog))
	if err := hog.Wait(); err == nil {
		r.Fatal("a process took more memory than the limit")
	}
	r.wantError(m.Wait(r.ctx), vm.ErrOutOfMemory)
}

// A limit sets the least time that a transfer takes, however slow the host is.
func testRateLimits(r *rig) {
	const rate, total = 1 << 20, 4 << 20
	r.config.Limits = vm.Limits{DiskBytesPerSecond: 4 * rate, DiskOpsPerSecond: 10_000, NetworkBytesPerSecond: rate}
	r.reopen()
	m := r.start("a", r.template)
	for name, transfer := range map[string]func(){
		"disk": func() {
			Run(r.T, m, fmt.Sprintf("dd if=/dev/vda of=/dev/null iflag=direct bs=256K count=%d", 4*total>>18))
		},
		"network": func() {
			_, err := m.Agent().WriteFile(r.ctx, "/dev/shm/file", "root", 0, bytes.NewReader(make([]byte, total)))
			r.must(err)
		},
	} {
		start := time.Now()
		if transfer(); time.Since(start) < 2*time.Second {
			r.Errorf("four seconds' worth passed the %s limit in %v", name, time.Since(start))
		}
	}
}
