package process

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/vm/guest/account"
	"paddock/vm/guestpb"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// command is a request with its defaults filled in.
type command struct {
	program  string
	argv     []string
	env      []string
	cwd      string
	user     account.User
	terminal bool
}

func newCommand(req *guestpb.StartRequest, user account.User, sandboxEnv map[string]string) (*command, error) {
	cwd, err := workingDir(req.GetCwd(), user)
	if err != nil {
		return nil, err
	}
	c := &command{argv: req.GetArgv(), cwd: cwd, user: user, terminal: req.GetPty() != nil}
	env := map[string]string{
		"HOME": user.Home, "USER": user.Name, "LOGNAME": user.Name, "SHELL": cmp.Or(user.Shell, "/bin/sh"),
		"PATH": filepath.Join(user.Home, ".local/bin") + ":" + defaultPath, "LANG": "C.UTF-8",
	}
	if c.terminal {
		env["TERM"] = "xterm-256color"
	}
	maps.Copy(env, sandboxEnv)
	maps.Copy(env, req.GetEnv())
	for name, value := range env {
		c.env = append(c.env, name+"="+value)
	}
	slices.Sort(c.env)

	if req.GetCommand() != "" {
		c.program = shell()
		c.argv = []string{c.program, "-c", "--", req.GetCommand()}
		return c, nil
	}
	if req.GetAnyShell() && c.argv[0] == "/bin/bash" {
		c.program = shell()
		c.argv = append([]string{c.program}, c.argv[1:]...)
		if len(c.argv) == 4 && c.argv[1] == "-l" && c.argv[2] == "-c" {
			c.argv[3] = restorePath(cmp.Or(req.GetEnv()["PATH"], sandboxEnv["PATH"])) + c.argv[3]
		}
		return c, nil
	}
	c.program, err = findProgram(c.argv[0], env["PATH"], cwd)
	return c, err
}

// restorePath returns a statement that puts a PATH's own folders back in front after
// /etc/profile, which in most images replaces it. What a profile adds stays.
func restorePath(path string) string {
	usual := filepath.SplitList(defaultPath)
	own := slices.DeleteFunc(filepath.SplitList(path), func(folder string) bool { return folder == "" || slices.Contains(usual, folder) })
	if len(own) == 0 {
		return ""
	}
	return "PATH='" + strings.ReplaceAll(strings.Join(own, ":"), "'", `'\''`) + `':"$PATH"; `
}

func workingDir(cwd string, user account.User) (string, error) {
	if cwd = cmp.Or(cwd, user.Folder); cwd != "" {
		return user.Path(cwd)
	}
	if unix.Access(user.Home, unix.F_OK) == nil {
		return user.Home, nil
	}
	return "/", nil // many service accounts have no home
}

func shell() string {
	for _, bash := range []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"} {
		if unix.Access(bash, unix.X_OK) == nil {
			return bash
		}
	}
	return "/bin/sh"
}

func findProgram(name, path, cwd string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for dir := range strings.SplitSeq(path, ":") {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(cwd, dir)
		}
		program := filepath.Join(dir, name)
		var stat unix.Stat_t
		if unix.Stat(program, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0 {
			return program, nil
		}
	}
	return "", guestpb.Errorf(guestpb.Cause_CAUSE_NO_SUCH_PROGRAM, "there is no program %.256q in PATH", name)
}

// start forks straight into the cgroup, as the leader of a new session.
func (c *command) start(files [3]int, cgroup int) (*child, error) {
	started, err := theReaper().start(c.program, c.argv, &syscall.ProcAttr{
		Dir:   c.cwd,
		Env:   c.env,
		Files: []uintptr{uintptr(files[0]), uintptr(files[1]), uintptr(files[2])},
		Sys: &syscall.SysProcAttr{
			Credential:  &syscall.Credential{Uid: c.user.UID, Gid: c.user.GID, Groups: c.user.Groups},
			Setsid:      true,
			Setctty:     c.terminal,
			UseCgroupFD: true,
			CgroupFD:    cgroup,
		},
	})
	if err != nil {
		return nil, c.explain(err)
	}
	return started, nil
}

// explain names the cause of a failed start. The fork, the change of folder and
// the exec all report through one number, so the folder is checked again here.
func (c *command) explain(err error) error {
	if exhausted := exhaustion(err); exhausted != nil {
		return exhausted
	}
	if errors.Is(err, unix.E2BIG) {
		return guestpb.Invalidf("the arguments and the environment are too large together")
	}
	if err := c.user.Act(func() error {
		return unix.Faccessat(unix.AT_FDCWD, c.cwd+"/.", unix.X_OK, unix.AT_EACCESS)
	}); err != nil {
		return guestpb.Errorf(guestpb.Cause_CAUSE_BAD_CWD, "cannot work in %.256q: %v", c.cwd, err)
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case unix.ENOENT, unix.EACCES, unix.ENOEXEC, unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.ETXTBSY:
		return guestpb.Errorf(guestpb.Cause_CAUSE_NO_SUCH_PROGRAM, "cannot run %.256q: %v", c.program, err)
	}
	return fmt.Errorf("starting %.256q: %w", c.program, err)
}

// exhaustion returns the error for a lack of memory or process slots, or else nil.
func exhaustion(err error) error {
	switch {
	case errors.Is(err, unix.EAGAIN):
		return guestpb.Errorf(guestpb.Cause_CAUSE_TOO_MANY_PROCESSES, "the sandbox is at its limit on processes; kill some first")
	case errors.Is(err, unix.ENOMEM):
		return guestpb.Errorf(guestpb.Cause_CAUSE_OUT_OF_MEMORY, "the sandbox has no memory for another process")
	}
	return nil
}
