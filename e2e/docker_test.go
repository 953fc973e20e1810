package e2e

import (
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
	"paddock/vm/image"
	"paddock/vm/image/oci"
	"paddock/vm/image/oci/ocitest"
	"paddock/vm/vmtest"
)

// uploadDockerImage uploads an image with Debian's Docker in it. It has no modprobe.
func uploadDockerImage(t *testing.T, owner *stack.Tenant) string {
	disk := stack.Must(vmtest.Cache(t).Disk(t.Context(), image.Disk{
		Name: "docker", MiB: 2048, Packages: []string{"docker.io", "docker-cli"}, Files: fstest.MapFS{}, Setup: "usermod -aG docker user",
	}))(t)
	pack := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", stack.Must(filepath.Abs("testdata/docker/archive.sh"))(t), disk.Path)
	pack.Dir = t.TempDir()
	if output, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	archive := stack.Must(os.Open(filepath.Join(pack.Dir, "image.tar")))(t)
	defer archive.Close()
	return stack.Must(owner.UploadForBuild(t.Context(), archive, stack.Must(archive.Stat())(t).Size()))(t)
}

func TestDockerInASandbox(t *testing.T) {
	t.Parallel()
	owner, internet := newLongLab(t)
	registry := ocitest.Start(t)
	registry.Push(t, "busybox:latest", ocitest.Image(t, oci.Config{Env: []string{"PATH=/bin"}}, ocitest.Busybox(t)))
	internet.Mux.Handle("/v2/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host}))
	stack.Must(owner.BuildTemplate(t.Context(), wire.CreateBuild{
		Name: "docker", Archive: uploadDockerImage(t, owner), MemoryMiB: new(1024), EgressProfile: "none",
		StartCommand: "sudo dockerd --cgroup-parent /workload/docker", ReadyCommand: "test -S /run/docker.sock && docker version",
	}, func(line wire.BuildLine) error {
		t.Log(line.Time.Format(time.TimeOnly), line.Text)
		return nil
	}))(t)
	sandbox := owner.NewSandbox(t, wire.CreateSandbox{Template: "docker", EgressChoice: egressLabProfile})
	want := func(script, wanted string) {
		t.Helper()
		began := time.Now()
		got := stack.Must(owner.Exec(t.Context(), sandbox, wire.Exec{Command: script}))(t)
		if t.Logf("%.1f s: %.60q", time.Since(began).Seconds(), script); !strings.Contains(got.Stdout+got.Stderr, wanted) {
			t.Errorf("%s\ndid not print %q: %+v", script, wanted, got)
		}
	}

	want("docker info --format '{{.Driver}} {{.CgroupVersion}}'", "overlay2 2")
	want("docker pull never.origin.test/busybox", "no such host")
	want("docker pull web.origin.test/busybox", "Downloaded newer image")
	want(`printf 'FROM web.origin.test/busybox\nRUN echo built >/index.html\n' | docker build -t small -`, "Successfully tagged")
	want("docker network create app && docker run -d --name web --network app -m 64m -p 8080:80 small httpd -f && echo started", "started")
	const published = "curl -sS --retry 20 --retry-all-errors --retry-delay 1 http://127.0.0.1:8080/"
	want(published, "built")
	want("cat /sys/fs/cgroup/workload/docker/*/memory.max", "67108864")
	want("docker exec web sh -c 'wget -qO- http://web/; wget -qO- http://web.origin.test/own-network'", "built\nok")

	attempts := "wget -qO- http://web.origin.test/default-network; echo"
	for _, refused := range []string{"paths.origin.test", "never.origin.test", internet.Bystander.String()} {
		attempts += "; wget -qO- http://" + refused + "/never 2>&1 | grep -o -e 403 -e 'bad address'"
	}
	want(`docker run --rm small sh -c "`+attempts+`"`, "ok\n403\nbad address\n403\n")
	if left := internet.Requests(func(r origins.Request) bool { return r.Path == "/never" }); len(left)+len(internet.Strays()) > 0 {
		t.Errorf("these left the sandbox: %+v %q", left, internet.Strays())
	}

	// Busybox checks no certificate, so the container borrows the sandbox's curl.
	want(`docker run --rm -v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro -v /etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro \
small sh -c '/usr/bin/curl -sS https://web.origin.test/; /usr/bin/curl -s --cacert /usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt https://web.origin.test/; echo " $?"'`, "ok 60")

	stack.Must(owner.Suspend(t.Context(), sandbox))(t)
	stack.Must(owner.Wake(t.Context(), sandbox, wire.Wake{}))(t)
	want(published, "built")
	sandbox = stack.Must(owner.Fork(t.Context(), sandbox, wire.Fork{}))(t).Result.SandboxIDs[0]
	want(published, "built")
}
