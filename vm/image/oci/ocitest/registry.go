// Package ocitest gives tests a real registry on loopback, and images to put in it.
package ocitest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"

	"paddock/vm/vmtest"
)

var listening = regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`)

// Registry is Debian's docker-registry, in plain HTTP. It ends with the test.
type Registry struct {
	Host string // 127.0.0.1:PORT
	auth authn.Authenticator
}

// Start starts a registry that is open to all.
func Start(t testing.TB) *Registry {
	t.Helper()
	return start(t, "", authn.Anonymous)
}

// StartPrivate starts a registry that has one user.
func StartPrivate(t testing.TB, user, password string) *Registry {
	t.Helper()
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	must(t, err)
	users := filepath.Join(t.TempDir(), "htpasswd")
	must(t, os.WriteFile(users, fmt.Appendf(nil, "%s:%s\n", user, hash), 0o600))
	return start(t, fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", users), &authn.Basic{Username: user, Password: password})
}

func start(t testing.TB, settings string, auth authn.Authenticator) *Registry {
	t.Helper()
	vmtest.Need(t, "docker-registry")
	dir := t.TempDir()
	config := filepath.Join(dir, "config.yml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `version: 0.1
log: {level: info, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {addr: "127.0.0.1:0"}
validation: {disabled: true}
%s`, filepath.Join(dir, "data"), settings), 0o600))
	cmd := exec.Command("docker-registry", "serve", config)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	stop := func() { _ = cmd.Process.Kill() } // it may have ended
	t.Cleanup(func() {
		stop()
		_ = cmd.Wait() // it was killed
	})
	defer time.AfterFunc(vmtest.Patience, stop).Stop()
	var said strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if found := listening.FindStringSubmatch(lines.Text()); found != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return &Registry{Host: found[1], auth: auth}
		}
		said.WriteString(lines.Text() + "\n")
	}
	t.Fatalf("the registry did not start:\n%s", &said)
	return nil
}

// Push stores an image or an index as "name:tag", and returns its full reference.
func (r *Registry) Push(t testing.TB, tag string, image remote.Taggable) string {
	t.Helper()
	reference, err := name.ParseReference(r.Host + "/" + tag)
	must(t, err)
	must(t, remote.Push(reference, image, remote.WithAuth(r.auth), remote.WithContext(t.Context())))
	return reference.String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
