package rig

import (
	"bytes"
	"context"
	"crypto/rand"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Runc runs containers that hold only busybox, with the settings that `runc spec` gives.
type Runc struct {
	Version string

	path, dir string
	busybox   []byte
}

// NewRunc finds the tools. Bundles go in dir.
func NewRunc(dir string) (*Runc, error) {
	path, runcErr := Tool("runc", "runc")
	busybox, busyboxErr := staticBusybox()
	if err := errors.Join(runcErr, busyboxErr); err != nil {
		return nil, err
	}
	r := &Runc{path: path, dir: dir, busybox: busybox}
	version, err := r.call("--version")
	r.Version, _, _ = strings.Cut(version, "\n")
	return r, err
}

func staticBusybox() ([]byte, error) {
	path, err := Tool("busybox", "busybox-static")
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s is not a static program: run `apt-get install busybox-static`", path)
	}
	return program, nil
}

// call is not interrupted, since runc cut off half way leaves a container behind.
func (r *Runc) call(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, r.path, args...)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("runc %s: %w: %s", args[0], err, bytes.TrimSpace(output))
	}
	return string(output), nil
}

// Bundle makes the folder of a container whose process is one of busybox's programs.
func (r *Runc) Bundle(program string) (string, error) {
	dir, err := os.MkdirTemp(r.dir, "bundle-")
	if err != nil {
		return "", err
	}
	bin := filepath.Join(dir, "rootfs", "bin")
	err = errors.Join(os.MkdirAll(bin, 0o755), os.WriteFile(filepath.Join(bin, "busybox"), r.busybox, 0o755),
		os.Symlink("busybox", filepath.Join(bin, program)), os.Symlink("busybox", filepath.Join(bin, "echo")))
	if err != nil {
		return "", err
	}
	if _, err := r.call("spec", "--bundle", dir); err != nil {
		return "", err
	}
	return dir, setProgram(filepath.Join(dir, "config.json"), "/bin/"+program)
}

// setProgram changes only the process's arguments, and takes away its terminal.
func setProgram(path, program string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var config, process map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(data, &config), json.Unmarshal(config["process"], &process)); err != nil {
		return err
	}
	process["terminal"], process["args"] = []byte("false"), fmt.Appendf(nil, "[%q]", program)
	if config["process"], err = json.Marshal(process); err != nil {
		return err
	}
	if data, err = json.Marshal(config); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func newContainerID() string { return "paddock-bench-" + strings.ToLower(rand.Text()[:12]) }

// Run is `runc run` of a bundle, to its end.
func (r *Runc) Run(bundle string) error {
	_, err := r.call("run", "--bundle", bundle, newContainerID())
	return err
}

// Container idles until it is closed, or until this process ends.
type Container struct {
	runc *Runc
	id   string
	undo Undo
}

// Idle starts a container for Exec.
func (r *Runc) Idle(ctx context.Context) (_ *Container, err error) {
	bundle, err := r.Bundle("cat")
	if err != nil {
		return nil, err
	}
	c := &Container{runc: r, id: newContainerID()}
	defer c.undo.OnError(&err)
	cmd := exec.Command(r.path, "run", "--bundle", bundle, c.id)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	process, err := Start(cmd, filepath.Join(bundle, "log"))
	if err != nil {
		return nil, err
	}
	c.undo.Add(func() error {
		input.Close() // cat ends with its input
		return process.Wait()
	})
	return c, Await(ctx, "runc's container", func() (bool, error) {
		state, _ := r.call("state", c.id) // fails until the container exists
		return strings.Contains(state, `"running"`), process.Err()
	})
}

// Exec is `runc exec`, and returns what the program printed.
func (c *Container) Exec(args ...string) (string, error) {
	return c.runc.call(append([]string{"exec", c.id}, args...)...)
}

// Close removes the container.
func (c *Container) Close() error { return c.undo.Run() }
