package deploy

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"paddock/e2e/stack"
	"paddock/infra/postgres"
	"paddock/infra/postgres/pgtest"
	"paddock/vm/vmtest"
)

// installed is a prefix that Paddock is installed in.
type installed string

// command runs the installed paddock by its name, in an empty folder, where the checkout is an empty folder too.
func (prefix installed) command(t *testing.T, args ...string) *exec.Cmd {
	const script = `mount -t tmpfs gone "$0" && exec paddock "$@"`
	cmd := tool(t, "unshare", slices.Concat([]string{"--mount", "--propagation", "slave", "sh", "-c", script, repo(t, ".")}, args)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Env, "PATH="+string(prefix)+"/bin:/usr/sbin:/usr/bin:/sbin:/bin", "PADDOCK_IMAGE_CACHE="+vmtest.Cache(t).Dir)
	for _, mirror := range []string{"PIP_INDEX_URL", "NPM_CONFIG_REGISTRY"} { // they name the cached base image
		cmd.Env = append(cmd.Env, mirror+"="+os.Getenv(mirror))
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	return cmd
}

func TestInstallations(t *testing.T) {
	t.Parallel()
	vmtest.Need(t, "make", "dpkg-deb", "apt-get")
	vmtest.BootConfig(t, vmtest.Small)
	dir := filepath.Join(t.TempDir(), "a folder")
	fromClone, dist := filepath.Join(dir, "clone/usr/local"), filepath.Join(dir, "dist")
	// `make dev` leaves such a link.
	must(t, os.MkdirAll(fromClone+"/bin", 0o755))
	must(t, os.Symlink(filepath.Join(vmtest.Bin(t), "paddock"), fromClone+"/bin/paddock"))
	succeed(t, tool(t, "make", "-C", repo(t, "."), "--old-file=build", "install", "release",
		"BIN="+vmtest.Bin(t), "DESTDIR="+dir+"/clone", "DIST="+dist, "GZIP_LEVEL=1"))

	sums := tool(t, "sha256sum", "--check", "SHA256SUMS")
	sums.Dir = dist
	files := regexp.MustCompile(`^(.*\.tar\.gz): OK\n(.*\.deb): OK\n$`).FindStringSubmatch(succeed(t, sums))
	archive, deb := filepath.Join(dist, files[1]), filepath.Join(dist, files[2])
	must(t, os.Mkdir(dir+"/archive", 0o755))
	succeed(t, tool(t, "tar", "-C", dir+"/archive", "--strip-components=1", "-xf", archive))
	succeed(t, tool(t, "dpkg-deb", "--extract", deb, dir+"/deb"))
	t.Run("dependencies", func(t *testing.T) { testDependencies(t, deb) })
	must(t, os.RemoveAll(dist))

	for _, way := range []struct{ name, dir, runsFrom string }{
		{"clone", fromClone, "/usr/local"}, {"archive", dir + "/archive", "/usr/local"}, {"deb", dir + "/deb/usr", "/usr"},
	} {
		t.Run(way.name, func(t *testing.T) {
			must(t, filepath.WalkDir(way.dir, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.Type()&fs.ModeSymlink != 0 {
					t.Errorf("%s is a link", path)
				}
				return err
			}))
			if unit := read(t, way.dir+"/lib/systemd/system/paddock-worker.service"); !strings.Contains(unit, "\nExecStart="+way.runsFrom+"/bin/paddock worker\n") {
				t.Errorf("the unit does not run the installed program:\n%s", unit)
			}
			testRolesStart(t, installed(way.dir))
			t.Run("the main job", func(t *testing.T) { testMainJob(t, installed(way.dir)) })
		})
	}
}

// testRolesStart takes the two halves of `paddock dev` as far as they go without a VM.
func testRolesStart(t *testing.T, prefix installed) {
	address := stack.FreeAddress(t)
	server := start(t, prefix.command(t, "server", "--data", t.TempDir(), "--database-url", pgtest.EmptyURL(t), "--listen", address, "--rpc-listen", "127.0.0.1:0"))
	server.await(t, "the server has migrated its database", func() error { return expectStatus("http://"+address+"/readyz", http.StatusOK) })
	// A worker finds its agent and has its images before it joins.
	refuse(t, prefix.command(t, "worker", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--server", stack.FreeAddress(t), "--driver", "qemu", "--allow-emulation"), "has not joined yet")
}

func testMainJob(t *testing.T, prefix installed) {
	vmtest.OnlyLong(t)
	data := t.TempDir()
	dev := start(t, prefix.command(t, "dev", "--data", data, "--listen", stack.FreeAddress(t), "--driver", "qemu", "--pool", "0"))
	dev.await(t, "dev is ready", func() error {
		_, err := os.Stat(filepath.Join(data, "env"))
		return err
	})
	env := (&stack.Dev{Data: data}).Env(t)
	run := prefix.command(t, "run", "--", "python3", "-c", "print(6*7)")
	run.Env = append(run.Env, "PADDOCK_URL="+env["PADDOCK_URL"], "PADDOCK_API_KEY="+env["PADDOCK_API_KEY"])
	if got := succeed(t, run); got != "42\n" {
		t.Errorf("got %q", got)
	}
}

func expectStatus(url string, want int) error {
	reply, err := (&http.Client{Timeout: stack.Patience}).Get(url)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != want {
		return fmt.Errorf("%s gave %s, want %d", url, reply.Status, want)
	}
	return nil
}

// testDependencies has dpkg say which package holds each file of the host's that Paddock uses.
func testDependencies(t *testing.T, deb string) {
	succeed(t, tool(t, "apt-get", "install", "--simulate", deb))
	depends := regexp.MustCompile(`( \(.*?\))?(, |\n)`).Split(succeed(t, tool(t, "dpkg-deb", "--field", deb, "Depends")), -1)
	files := []string{"/usr/share/keyrings/debian-archive-keyring.gpg", stack.Must(postgres.Find())(t).Bin + "/initdb"}
	for _, program := range []string{
		"qemu-system-x86_64", "mmdebstrap", "mkfs.ext4", "mkfs.btrfs", "mount", "xz", "update-ca-certificates", "setpriv", "unshare", "nsenter", "tail", "stat",
	} {
		files = append(files, "*bin/"+program)
	}
	owners := map[string]bool{}
	for line := range strings.Lines(succeed(t, tool(t, "dpkg-query", append([]string{"--search"}, files...)...))) {
		if owner, path, _ := strings.Cut(line, ": "); !strings.Contains(path, "/klibc/") && !strings.HasPrefix(owner, "diversion") {
			owners[regexp.MustCompile(`^postgresql-\d+$`).ReplaceAllString(owner, "postgresql")] = true
		}
	}
	for owner := range owners {
		if !slices.Contains(depends, owner) && succeed(t, tool(t, "dpkg-query", "--show", "--showformat=${Essential}", owner)) != "yes" {
			t.Errorf("the package does not depend on %s", owner)
		}
	}
	for _, name := range depends {
		if name != "" && !owners[name] {
			t.Errorf("the package depends on %s, of which Paddock uses nothing", name)
		}
	}
}
