package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
	"paddock/infra/postgres/pgtest"
	"paddock/vm/image/oci"
	"paddock/vm/image/oci/ocitest"
	"paddock/vm/vmtest"
)

// templateLab is a cluster, a private registry, and origins for build steps to reach.
type templateLab struct {
	*stack.Tenant
	cluster  *stack.Cluster
	origins  *origins.Origins
	registry *ocitest.Registry
	password string
	image    string // busybox, with files that are easy to get wrong
}

func TestTemplates(t *testing.T) {
	pgtest.Require(t)
	vmtest.QEMU(t)
	lab := &templateLab{origins: origins.Start(t), password: "password-" + rand.Text()}
	lab.registry = ocitest.StartPrivate(t, "ada", lab.password)
	lab.cluster = stack.NewCluster(t, stack.Options{WorkerArgs: append(lab.origins.Flags(), "--egress-allow-private", "127.0.0.1/32", "--pool", "0")})
	lab.Tenant = lab.cluster.Tenant(t)
	lab.pushImage(t)

	t.Run("in use", func(t *testing.T) {
		t.Run("from a registry", func(t *testing.T) {
			t.Parallel()
			lab.testDockerfile(t)
		})
		t.Run("from base", func(t *testing.T) {
			t.Parallel()
			t.Run("refusals", lab.testRefusals)
			t.Run("six at once", lab.testSixAtOnce)
			t.Run("cancel", lab.testCancel)
			t.Run("archive", lab.testArchive)
		})
	})
	t.Run("killed server", lab.testKilledServer)
	t.Run("nothing is left", lab.testNothingLeft)
}

func (lab *templateLab) pushImage(t *testing.T) {
	owned, setuid := ocitest.File("data/owned", "mine"), ocitest.File("data/setuid", "")
	owned.Uid, owned.Gid, owned.Mode, setuid.Mode = 1234, 5678, 0o640, 0o4755
	config := oci.Config{Env: []string{"FROM_IMAGE=yes"}, Cmd: []string{"false"}}
	lab.image = lab.registry.Push(t, "tools:1", ocitest.Index(t,
		ocitest.ImageFor(t, "arm64", config, ocitest.Layer{ocitest.File("arm", "")}),
		ocitest.Image(t, config, ocitest.Busybox(t),
			ocitest.Layer{ocitest.Dir("data"), ocitest.File("data/gone", ""), owned, ocitest.Hardlink("data/link", "data/owned"), setuid},
			ocitest.Layer{ocitest.File("data/.wh.gone", "")})))
}

// build returns a build that has ended, however it did, with its log.
func (lab *templateLab) build(t *testing.T, spec wire.CreateBuild) (wire.Build, string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*stack.Patience)
	defer cancel()
	var log strings.Builder
	build, err := lab.BuildTemplate(ctx, spec, func(line wire.BuildLine) error {
		log.WriteString(line.Text + "\n")
		return nil
	})
	if build.EndedAt == nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	return build, log.String()
}

func (lab *templateLab) mustBuild(t *testing.T, spec wire.CreateBuild) wire.Build {
	t.Helper()
	build, log := lab.build(t, spec)
	if build.State != wire.BuildSucceeded {
		t.Fatalf("the build is %s:\n%s", build.State, log)
	}
	return build
}

func (lab *templateLab) want(t *testing.T, sandbox, script, want string) {
	t.Helper()
	if got := strings.Join(strings.Fields(lab.Sh(t, sandbox, script)), " "); got != want {
		t.Errorf("%s\ngot  %s\nwant %s", script, got, want)
	}
}

func (lab *templateLab) wantDefault(t *testing.T, name, build string) {
	t.Helper()
	if got := *stack.Must(lab.Template(t.Context(), name+":default"))(t).BuildID; got != build {
		t.Errorf("the tag is on %s, want %s", got, build)
	}
}

func (lab *templateLab) upload(t *testing.T, data []byte) string {
	return stack.Must(lab.UploadForBuild(t.Context(), bytes.NewReader(data), int64(len(data))))(t)
}

const appDockerfile = `ARG IMAGE
FROM $IMAGE
ARG GREETING=unset
ENV SITE=/srv/site
RUN echo "$GREETING" >/greeting; cat /proc/sys/kernel/random/uuid >/first; sleep 600 &
COPY fetch /bin/
RUN fetch https://web.origin.test/ && ! fetch https://other.origin.test/never
USER user
WORKDIR $SITE
COPY --chown=user site/ .
CMD ["httpd", "-f", "-p", "8080"]
`

// testDockerfile follows one template through its life.
func (lab *templateLab) testDockerfile(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	compile := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./testdata/egress/fetch")
	compile.Env = append(os.Environ(), "CGO_ENABLED=0")
	stack.Must(compile.Output())(t)
	write := func(name, text string) {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	write("Dockerfile", appDockerfile)
	write(".dockerignore", "**/*.log\n")
	write("site/index.html", "first")
	write("site/debug.log", "")
	// A rule that injects has the gateway answer with its own certificate.
	stack.Must(lab.PutEgressProfile(ctx, "builder", wire.EgressRules{Allow: []wire.EgressRule{{Host: "web.origin.test", Inject: map[string]string{"X-Builder": "yes"}}}}))(t)
	build := func() (wire.Build, string) {
		var log bytes.Buffer
		cmd := lab.CLI(t, "template", "build", "app", dir, "--build-arg", "IMAGE="+lab.image, "--build-arg", "GREETING=hello", "--egress-profile", "builder",
			"--registry-username", "ada", "--ready", "wget -qO- 127.0.0.1:8080", "--memory-mib", "256", "--disk-mib", "1024")
		cmd.Env, cmd.Stderr = append(cmd.Env, "PADDOCK_REGISTRY_PASSWORD="+lab.password), &log
		printed, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v\n%s", err, &log)
		}
		return stack.Must(lab.Build(ctx, strings.TrimSpace(string(printed))))(t), log.String()
	}

	first, log := build()
	t.Logf("the first build took %s:\n%s", first.EndedAt.Sub(first.CreatedAt), log)
	if !strings.Contains(log, "200 OK") || len(lab.origins.Requests(func(r origins.Request) bool { return r.TLS && r.Header.Get("X-Builder") == "yes" })) != 1 {
		t.Error("the step's request did not pass through the gateway")
	}
	sandbox := lab.NewSandbox(t, wire.CreateSandbox{Template: "app", Env: map[string]string{"OWN": "1"}})
	lab.want(t, sandbox, `id -un; pwd; echo $SITE $FROM_IMAGE $OWN ${GREETING:-none}; cat /greeting; ls /data .; wget -qO- 127.0.0.1:8080`,
		"user /srv/site /srv/site yes 1 none hello .: index.html /data: link owned setuid first")
	lab.want(t, sandbox, `stat -c '%u:%g %a %h' /data/owned /data/setuid; stat -c %U . index.html ~; pidof sleep; test ! -e /arm`,
		"1234:5678 640 2 0:0 4755 1 user user user")
	stamp := lab.Sh(t, sandbox, "cat /first")

	if same, log := build(); same.SandboxID != nil || same.ID == first.ID {
		t.Errorf("a rebuild with nothing changed started a VM:\n%s", log)
	}
	write("site/index.html", "second")
	second, log := build()
	if strings.Contains(log, "200 OK") {
		t.Errorf("a change to the last COPY repeated earlier steps:\n%s", log)
	}

	failed, log := lab.build(t, wire.CreateBuild{Name: "app", Dockerfile: "FROM paddock/app\nENV A=b\nRUN pidof httpd || echo \"no server in $PWD\"; exit 3"})
	if failed.Error == nil || failed.FailedStep != 2 || !strings.Contains(failed.Error.Detail, "line 3") || !strings.Contains(log, "no server in /srv/site\n") {
		t.Errorf("the failure is %+v:\n%s", failed, log)
	}
	lab.wantDefault(t, "app", second.ID)

	t.Run("another size", func(t *testing.T) {
		larger := wire.CreateSandbox{Template: "app", MemoryMiB: new(384), DiskMiB: new(2048)}
		for range 2 {
			sandbox := lab.NewSandbox(t, larger)
			lab.want(t, sandbox, `cat /first; wget -qO- 127.0.0.1:8080; echo; df -m / | awk 'NR == 2 {print ($2 > 1900)}'; awk 'NR == 1 {print ($2 > 300000)}' /proc/meminfo`,
				stamp+" second 1 1")
			stack.Must(lab.Delete(ctx, sandbox))(t)
		}
		if count := lab.cluster.Count(t, "SELECT count(*) FROM sandboxes WHERE memory_mib = 384 AND labels ->> 'paddock.build' = $1", second.ID); count != 1 {
			t.Errorf("the size was booted %d times", count)
		}
	})

	t.Run("pool", func(t *testing.T) {
		stack.Must(lab.Tag(ctx, first.ID, "default"))(t)
		stack.Must(lab.SetPool(ctx, "app", 1))(t)
		stack.Eventually(t, "the pool is ready", func() error {
			if lab.cluster.Count(t, "SELECT cardinality(pools) FROM nodes") == 0 {
				return errors.New("the worker reports none")
			}
			return nil
		})
		created := stack.Must(lab.Create(ctx, wire.CreateSandbox{Template: "app"}))(t)
		if !created.Result.FromPool {
			t.Error("the sandbox is not from the pool")
		}
		lab.want(t, *created.SandboxID, "pwd; hostname; wget -qO- 127.0.0.1:8080", "/srv/site "+*created.SandboxID+" first")
		stack.Must(lab.Delete(ctx, *created.SandboxID))(t)
	})

	t.Run("deleted", func(t *testing.T) {
		stack.Must(lab.Suspend(ctx, sandbox))(t)
		stack.Must(lab.CLI(t, "template", "rm", "app").Output())(t)
		if _, err := lab.Create(ctx, wire.CreateSandbox{Template: "app"}); !client.HasCode(err, "template_not_found") {
			t.Errorf("a create from the deleted template got %v", err)
		}
		stack.Eventually(t, "only the sandbox's snapshot is left, in the catalog and in the bucket", func() error {
			if lab.cluster.Count(t, `SELECT (SELECT count(*) FROM snapshots WHERE memory_mib IN (256, 384)) + (SELECT count(*) FROM bucket_objects o
				WHERE name LIKE 'packs/%' AND delete_after IS NULL AND NOT EXISTS (SELECT FROM citations c WHERE c.name = o.name))`) != 1 {
				return errors.New("there are others")
			}
			return nil
		})
		stack.Must(lab.Wake(ctx, sandbox, wire.Wake{}))(t)
		lab.want(t, sandbox, "id -un; pwd; wget -qO- 127.0.0.1:8080", "user /srv/site first")
		stack.Must(lab.Delete(ctx, sandbox))(t)
	})
}

func (lab *templateLab) testRefusals(t *testing.T) {
	archive := func(layer ocitest.Layer) string {
		return lab.upload(t, ocitest.DockerArchive(t, ocitest.Image(t, oci.Config{}, layer)))
	}
	arm := lab.registry.Push(t, "arm:1", ocitest.ImageFor(t, "arm64", oci.Config{}, ocitest.Layer{ocitest.File("a", "")}))
	for words, spec := range map[string]wire.CreateBuild{
		`line 2: the instruction "ONBUILD"`: {Dockerfile: "FROM paddock/base\nONBUILD RUN true"},
		"line 1: there is no template":      {Dockerfile: "FROM paddock/absent"},
		"arm:1: the image is for":           {Dockerfile: "# arm\nFROM " + arm, RegistryUsername: "ada", RegistryPassword: lab.password},
		"credentials":                       {Image: lab.image, RegistryUsername: "ada", RegistryPassword: "wrong"},
		"layer 1 of 1":                      {Archive: archive(ocitest.Layer{ocitest.File("../escaped", "")})},
		"archive":                           {Archive: lab.upload(t, []byte("no tar at all"))},
		"step 1, Dockerfile line 2 (COPY a /): the context's entry": {
			Dockerfile: "FROM paddock/base\nCOPY a /", Context: lab.upload(t, ocitest.Layer{ocitest.Symlink("a", "/etc"), ocitest.File("a/passwd", "")}.Tar(t)),
		},
		`step 2, Dockerfile line 3 (RUN true): the sandbox has no user "nobody2"`: {Dockerfile: "FROM paddock/base\nUSER nobody2\nRUN true"},
		"the start command ended with code 7: broken":                             {Template: "base", StartCommand: "echo broken; exit 7", ReadyCommand: "false"},
		"disk_mib must be at least":                                               {Template: "code-interpreter-v1", DiskMiB: new(1024)},
	} {
		spec.Name = "refused"
		if _, err := lab.BuildTemplate(t.Context(), spec, nil); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	if _, err := lab.Template(t.Context(), "refused"); !client.HasCode(err, "template_not_found") {
		t.Errorf("a name whose builds all failed gives %v", err)
	}
}

func (lab *templateLab) testSixAtOnce(t *testing.T) {
	builds := make([]wire.Build, 6)
	var group errgroup.Group
	for i := range builds {
		group.Go(func() (err error) {
			builds[i], err = lab.BuildTemplate(t.Context(), wire.CreateBuild{Name: "shared", Dockerfile: "FROM paddock/base\nRUN id -un >/builder; sleep 2"}, nil)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	if workshops := lab.cluster.Count(t, "SELECT count(*) FROM sandboxes WHERE template = 'shared'"); workshops != 1 {
		t.Errorf("six identical builds used %d sandboxes", workshops)
	}
	sandbox := lab.NewSandbox(t, wire.CreateSandbox{Template: "shared"})
	lab.want(t, sandbox, "cat /builder; id -un; pwd", "root user /home/user")
	stack.Must(lab.Delete(t.Context(), sandbox))(t)
}

// awaitLine returns a build once its log has a line of output.
func (lab *templateLab) awaitLine(t *testing.T, build, text string) wire.Build {
	t.Helper()
	found := errors.New("found")
	_, err := lab.FollowBuild(t.Context(), build, func(line wire.BuildLine) error {
		if line.Level == "output" && line.Text == text {
			return found
		}
		return nil
	})
	if !errors.Is(err, found) {
		t.Fatalf("the build ended without the line %q: %v", text, err)
	}
	return stack.Must(lab.Build(t.Context(), build))(t)
}

func (lab *templateLab) testCancel(t *testing.T) {
	ctx := t.Context()
	good := lab.mustBuild(t, wire.CreateBuild{Name: "slow", Template: "base"})
	started := stack.Must(lab.StartBuild(ctx, wire.CreateBuild{Name: "slow", Dockerfile: "FROM paddock/base\nRUN echo waiting; sleep 3600"}))(t)
	workshop := *lab.awaitLine(t, started.ID, "waiting").SandboxID
	if _, err := lab.Exec(ctx, workshop, wire.Exec{Command: "true"}); !client.HasCode(err, "sandbox_in_build") {
		t.Errorf("a command in the build's sandbox got %v", err)
	}
	if slices.ContainsFunc(stack.All(t, lab.Sandboxes(ctx, client.SandboxFilter{})), func(sb wire.Sandbox) bool { return sb.ID == workshop }) {
		t.Error("the build's sandbox is listed")
	}
	stack.Must(lab.CLI(t, "template", "cancel", started.ID).Output())(t)
	if _, err := lab.FollowBuild(ctx, started.ID, nil); !errors.Is(err, client.ErrCancelled) {
		t.Errorf("following the build gave %v", err)
	}
	lab.AwaitState(t, workshop, wire.Deleted)
	lab.wantDefault(t, "slow", good.ID)
}

// testArchive has an image that keeps its roots as Alpine does, and has given the usual number to another user.
func (lab *templateLab) testArchive(t *testing.T) {
	archive := ocitest.LayoutArchive(t, ocitest.Image(t, oci.Config{Workdir: "/unmade"}, ocitest.Busybox(t), ocitest.Layer{
		ocitest.File("etc/passwd", "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh"), ocitest.File("etc/group", "root:x:0:\n"),
		ocitest.File("etc/ssl/certs/ca-certificates.crt", "public roots\n"), ocitest.Symlink("etc/ssl/cert.pem", "certs/ca-certificates.crt"),
	}))
	path := filepath.Join(t.TempDir(), "image.tar")
	if err := os.WriteFile(path, archive, 0o600); err != nil {
		t.Fatal(err)
	}
	if log, err := lab.CLI(t, "template", "build", "saved:v1", "--archive", path, "--memory-mib", "320").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	// As if it had been built on a worker with another driver.
	stack.Must(lab.cluster.DB.Exec(t.Context(), "UPDATE snapshots SET compat = 'another driver' WHERE memory_mib = 320"))(t)
	sandbox := lab.NewSandbox(t, wire.CreateSandbox{Template: "saved:v1"})
	if lab.cluster.Count(t, "SELECT count(*) FROM build_boots WHERE memory_mib = 320") != 1 {
		t.Error("the boot for this worker's driver is not kept")
	}
	lab.want(t, sandbox, `id; pwd; touch ~/mine; head -1 $SSL_CERT_FILE; cat /etc/ssl/cert.pem $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS | grep -c BEGIN`,
		"uid=1001(user) gid=1001(user) groups=1001(user) /unmade public roots 3")
	stack.Must(lab.Delete(t.Context(), sandbox))(t)
}

func (lab *templateLab) testKilledServer(t *testing.T) {
	ctx := t.Context()
	good := lab.mustBuild(t, wire.CreateBuild{Name: "resumed", Template: "base"})
	stack.Must(lab.PutEgressProfile(ctx, "gate", wire.EgressRules{Allow: []wire.EgressRule{{Host: "web.origin.test"}}}))(t)
	// The second step waits until the test lets it go on.
	started := stack.Must(lab.StartBuild(ctx, wire.CreateBuild{Name: "resumed", EgressProfile: "gate", Dockerfile: `FROM paddock/base
RUN echo once
RUN echo waiting; curl -sS http://web.origin.test/events/resumed`}))(t)
	lab.awaitLine(t, started.ID, "waiting")
	lab.cluster.Server.Kill()
	stack.Must(lab.cluster.DB.Exec(ctx, "UPDATE builds SET lease_until = now() WHERE id = $1", started.ID))(t)
	lab.cluster.Server.Start(t)
	lab.Close()
	lab.wantDefault(t, "resumed", good.ID)
	gate := lab.NewSandbox(t, wire.CreateSandbox{EgressChoice: wire.EgressChoice{EgressProfile: "gate"}})
	lab.Sh(t, gate, "curl -sS http://web.origin.test/release/resumed")
	stack.Must(lab.Delete(ctx, gate))(t)
	var output []string
	stack.Must(lab.FollowBuild(ctx, started.ID, func(line wire.BuildLine) error {
		if line.Text == "once" || line.Text == "waiting" {
			output = append(output, line.Text)
		}
		return nil
	}))(t)
	if want := []string{"once", "waiting", "waiting"}; !slices.Equal(output, want) {
		t.Errorf("the steps wrote %q, want %q", output, want)
	}
	lab.wantDefault(t, "resumed", started.ID)
}

func (lab *templateLab) testNothingLeft(t *testing.T) {
	for _, template := range stack.All(t, lab.Templates(t.Context())) {
		if !template.Platform {
			stack.Must(lab.CLI(t, "template", "rm", template.Name).Output())(t)
		}
	}
	stack.Must(lab.CLI(t, "template", "rm", "refused").Output())(t)
	lab.cluster.AwaitSettled(t)
	stack.Eventually(t, "the tenant has no snapshot or sandbox", func() error {
		if left := lab.cluster.Count(t, `SELECT (SELECT count(*) FROM snapshots WHERE tenant_id IS NOT NULL) + (SELECT count(*) FROM sandboxes WHERE node_id IS NOT NULL)`); left > 0 {
			return fmt.Errorf("it has %d", left)
		}
		return nil
	})
	if strings.Contains(lab.cluster.Server.Log()+lab.cluster.Worker.Log(), lab.password) {
		t.Error("the registry's password is in a log")
	}
}
