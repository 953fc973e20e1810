package doctor

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"paddock/infra/drivers"
	"paddock/infra/postgres"
	"paddock/vm"
	"paddock/vm/firecracker/release"
	"paddock/vm/firecracker/release/releasetest"
)

type namedDriver struct {
	vm.Driver
	name string
}

func (d namedDriver) Name() string { return d.name }

// fake is a host that starts out fit for production.
type fake struct {
	host
	root    fstest.MapFS
	options Options
}

const modulesIndex = "lib/modules/6.12.0/modules.dep"

func newFake(t *testing.T) *fake {
	f := &fake{root: fstest.MapFS{}, options: Options{DataDir: "/data", CacheDir: t.TempDir()}}
	f.host = host{
		files: f.root, architecture: "x86_64", searchPath: []string{"/usr/bin"},
		kvm:       func() error { return nil },
		postgres:  func() (postgres.Install, error) { return postgres.Install{Bin: "/pg"}, nil },
		reflinks:  func(string) bool { return true },
		jails:     func(string) error { return nil },
		freeBytes: func(string) (uint64, error) { return ampleDisk, nil },
	}
	f.takes(drivers.Firecracker)
	releasetest.Binaries(t, release.Dir(f.options.CacheDir), release.Version)
	for _, program := range []string{"bin/qemu-system-x86_64", "bin/setpriv", "bin/mmdebstrap", "sbin/mkfs.ext4", "sbin/mkfs.btrfs"} {
		f.root["usr/"+program] = &fstest.MapFile{Mode: 0o755}
	}
	for path, text := range map[string]string{
		"proc/sys/kernel/osrelease":        "6.12.0\n",
		"boot/config-6.12.0":               "CONFIG_NET_NS=y\nCONFIG_PID_NS=y\nCONFIG_TUN=y\nCONFIG_NF_TABLES=m\n",
		modulesIndex:                       "k/nf_tables.ko.xz:\nk/nft_chain_nat.ko.xz:\nk/nft_redir.ko.xz:\nk/loop.ko.xz:\nk/btrfs.ko.xz:\n",
		"dev/net/tun":                      "",
		"dev/loop-control":                 "",
		"proc/self/mounts":                 "cgroup2 /sys/fs/cgroup cgroup2 rw,nosuid 0 0\n",
		"sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids\n",
		"proc/meminfo":                     "MemTotal: 9000000 kB\nMemAvailable: 8000000 kB\n",
		"proc/swaps":                       "Filename Type Size Used Priority\n",
		"proc/cmdline":                     "ro console=ttyS0 quiet\n",
		"sys/kernel/mm/ksm/run":            "0\n",

		"sys/devices/system/cpu/smt/active":          "0\n",
		"sys/devices/system/cpu/vulnerabilities/mds": "Not affected\n",
	} {
		f.write(path, text)
	}
	return f
}

func (f *fake) write(path, text string) { f.root[path] = &fstest.MapFile{Data: []byte(text)} }

func (f *fake) remove(paths ...string) {
	for _, path := range paths {
		delete(f.root, path)
	}
}

func (f *fake) takes(name string) {
	f.choose = func(_ context.Context, o drivers.Options) (drivers.Choice, error) {
		if o.Download {
			return drivers.Choice{}, errors.New("the doctor must change nothing")
		}
		return drivers.Choice{Driver: namedDriver{name: name}, Reason: name}, nil
	}
}

func gzipped(text string) string {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, _ = writer.Write([]byte(text))
	_ = writer.Close()
	return buffer.String()
}

func TestFindings(t *testing.T) {
	noReflinks := func(string) bool { return false }
	for _, c := range []struct {
		name   string
		change func(f *fake)
		want   string // every check that is not OK
		says   string
	}{
		{"fit", func(*fake) {}, "", ""},
		{"not root", func(f *fake) { f.uid = 1000 }, "root:warn", "sudo"},
		{"ARM", func(f *fake) { f.architecture = "aarch64" }, "architecture:fail", "aarch64"},
		{"no mmdebstrap", func(f *fake) { f.remove("usr/bin/mmdebstrap") }, "mmdebstrap:fail", "apt-get install mmdebstrap"},
		{"mkfs.ext4 not executable", func(f *fake) { f.write("usr/sbin/mkfs.ext4", "") }, "e2fsprogs:fail", "apt-get install e2fsprogs"},
		{"no PostgreSQL", func(f *fake) {
			f.postgres = func() (postgres.Install, error) { return postgres.Install{}, errors.New("absent") }
		}, "postgresql:fail", "--database-url"},

		{"no QEMU, none needed", func(f *fake) { f.remove("usr/bin/qemu-system-x86_64") }, "qemu:warn", "can do without"},
		{"no driver at all", func(f *fake) {
			f.remove("usr/bin/qemu-system-x86_64")
			f.choose = func(context.Context, drivers.Options) (drivers.Choice, error) {
				return drivers.Choice{}, errors.New("neither")
			}
		}, "qemu:fail driver:fail", "qemu-system-x86"},
		{"no KVM", func(f *fake) {
			f.kvm = func() error { return errors.New("turn on virtualization") }
			f.options.CacheDir = ""
			f.takes(drivers.QEMU)
		}, "kvm:warn driver:warn", "turn on virtualization"},
		{"KVM closed to this user", func(f *fake) { f.kvm = func() error { return fs.ErrPermission } }, "kvm:warn", "as root"},
		{"no Firecracker yet", func(f *fake) { f.options.CacheDir = t.TempDir() }, "firecracker:warn", "downloads it"},
		{"own folder is empty", func(f *fake) { f.options.FirecrackerDir = t.TempDir() }, "firecracker:warn", "no such file"},
		{"untested Firecracker", func(f *fake) {
			f.options.FirecrackerDir = releasetest.Binaries(t, t.TempDir(), "1.18.0")
		}, "firecracker:warn", "1.18.0"},
		{"nodev volume", func(f *fake) { f.jails = func(string) error { return errors.New("remount") } }, "driver:fail", "remount"},

		{"no reflinks", func(f *fake) { f.reflinks = noReflinks }, "reflinks:warn", "XFS"},
		{"no btrfs, none needed", func(f *fake) { f.remove("usr/sbin/mkfs.btrfs", "dev/loop-control") }, "btrfs-progs:warn loop:warn", "modprobe loop"},
		{"no reflinks and no btrfs", func(f *fake) {
			f.reflinks = noReflinks
			f.remove("usr/sbin/mkfs.btrfs", "dev/loop-control")
			f.write(modulesIndex, strings.ReplaceAll(string(f.root[modulesIndex].Data), "btrfs", "ext4"))
		}, "btrfs-progs:fail loop:fail btrfs:fail reflinks:warn", "CONFIG_BTRFS_FS"},
		{"no tun device", func(f *fake) { f.remove("dev/net/tun") }, "tun:fail", "/dev/net/tun"},
		{"bare kernel", func(f *fake) {
			f.remove(modulesIndex)
			f.write("boot/config-6.12.0", "# CONFIG_NET_NS is not set\n")
		}, "namespaces:fail tun:fail nftables:fail loop:warn btrfs:warn", "CONFIG_NET_NS"},
		{"all built in", func(f *fake) {
			f.remove(modulesIndex, "boot/config-6.12.0")
			f.write("proc/config.gz", gzipped("CONFIG_NET_NS=y\nCONFIG_PID_NS=y\nCONFIG_TUN=y\nCONFIG_NF_TABLES=y\n"+
				"CONFIG_NFT_NAT=y\nCONFIG_NFT_REDIR=y\nCONFIG_BLK_DEV_LOOP=y\nCONFIG_BTRFS_FS=y\n"))
		}, "", ""},
		{"container that cannot see its kernel", func(f *fake) {
			f.remove(modulesIndex, "boot/config-6.12.0")
			for _, sign := range []string{"proc/self/ns/net", "proc/self/ns/pid", "sys/module/tun", "sys/module/loop", "sys/fs/btrfs"} {
				f.write(sign, "")
			}
		}, "nftables:warn", "modprobe nf_tables"},

		{"cgroup v1", func(f *fake) {
			f.write("proc/self/mounts", "c /a cgroup rw,cpu,cpuacct 0 0\nc /b cgroup rw,memory 0 0\nc /c cgroup rw,pids 0 0\nc /u cgroup2 rw 0 0\n")
		}, "", ""},
		{"no memory controller", func(f *fake) { f.write("sys/fs/cgroup/cgroup.controllers", "cpu pids") }, "cgroups:fail", "memory"},
		{"read-only cgroups", func(f *fake) { f.write("proc/self/mounts", "c /sys/fs/cgroup cgroup2 ro 0 0") }, "cgroups:fail", "privileged"},
		{"little disk", func(f *fake) { f.freeBytes = func(string) (uint64, error) { return leastDisk, nil } }, "disk:warn", "4.0 GiB"},
		{"too little disk", func(f *fake) { f.freeBytes = func(string) (uint64, error) { return leastDisk - 1, nil } }, "disk:fail", "--data"},
		{"too little memory", func(f *fake) { f.write("proc/meminfo", "MemAvailable: 524288 kB") }, "memory:fail", "0.5 GiB"},

		{"SMT", func(f *fake) { f.write("sys/devices/system/cpu/smt/active", "1\n") }, "smt:warn", "nosmt"},
		{"KSM", func(f *fake) { f.write("sys/kernel/mm/ksm/run", "1\n") }, "ksm:warn", "ksm/run"},
		{"swap", func(f *fake) { f.write("proc/swaps", "Filename Type\n/swapfile file 1 0 -2\n") }, "swap:warn", "/swapfile"},
		{"open flaw", func(f *fake) {
			f.write("sys/devices/system/cpu/vulnerabilities/l1tf", "Mitigation: PTE Inversion; SMT vulnerable")
		}, "cpu-vulnerabilities:warn", "l1tf"},
		{"loud console", func(f *fake) { f.write("proc/cmdline", "console=ttyS0,115200") }, "kernel-console:warn", "loglevel=1"},
		{"Linux 6.1", func(f *fake) {
			f.write("proc/sys/kernel/osrelease", "6.1.0")
			f.root["boot/config-6.1.0"], f.root["lib/modules/6.1.0/modules.dep"] = f.root["boot/config-6.12.0"], f.root[modulesIndex]
		}, "vm-creation:warn", "favordynmods"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFake(t)
			c.change(f)
			report := f.examine(t.Context(), f.options)
			var got []string
			var said string
			for _, check := range report.Checks {
				if check.Detail == "" || (check.Fix == "") != (check.Status == OK) {
					t.Errorf("%+v needs a detail, and a fix unless it is OK", check)
				}
				if check.Status != OK {
					got = append(got, check.Name+":"+string(check.Status))
					said += check.Detail + ": " + check.Fix + "\n"
				}
			}
			if strings.Join(got, " ") != c.want || !strings.Contains(said, c.says) {
				t.Errorf("found %q, want %q with %q:\n%s", got, c.want, c.says, said)
			}
			if want := !strings.Contains(c.want, ":fail"); report.OK() != want {
				t.Errorf("OK() = %v", report.OK())
			}
		})
	}
}

func TestRunOnThisHostChangesNothing(t *testing.T) {
	dir := t.TempDir()
	report := Run(t.Context(), Options{DataDir: filepath.Join(dir, "not", "made"), CacheDir: filepath.Join(dir, "cache")})
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("made %v (%v)", entries, err)
	}
	for _, check := range report.Checks {
		t.Logf("%-4s %-19s %s", check.Status, check.Name, check.Detail)
		if (check.Name == "disk" || check.Name == "memory") && !strings.Contains(check.Detail, "GiB") {
			t.Errorf("%s was not measured: %s", check.Name, check.Detail)
		}
	}
}

func TestJSON(t *testing.T) {
	got, err := json.Marshal(Report{Checks: []Check{pass("a", "b"), fail("c", "d", "e")}})
	want := `{"checks":[{"name":"a","status":"ok","detail":"b"},{"name":"c","status":"fail","detail":"d","fix":"e"}]}`
	if diff := cmp.Diff(want, string(got)); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
