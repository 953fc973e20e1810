package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// accessRules let in root and nobody else, not even the server's own user.
var accessRules = map[string]string{
	"pg_hba.conf":   "local all all peer map=paddock\n",
	"pg_ident.conf": "paddock root " + superuser + "\n",
}

// ensureData readies the data folder, and returns the programs that can run it.
func (h *home) ensureData(ctx context.Context) (Install, error) {
	data := h.path(dataName)
	if _, err := os.Lstat(data); errors.Is(err, fs.ErrNotExist) {
		install, err := Find()
		if err != nil {
			return Install{}, err
		}
		return install, h.initData(ctx, install)
	}
	text, err := os.ReadFile(filepath.Join(data, "PG_VERSION"))
	if err != nil {
		return Install{}, fmt.Errorf("%s is not a PostgreSQL data folder: %w", data, err)
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return Install{}, fmt.Errorf("%s has a damaged PG_VERSION: %w", data, err)
	}
	install, ok := installed(version)
	if !ok {
		return Install{}, fmt.Errorf("%s was made by PostgreSQL %d, which is not installed: run `apt-get install postgresql-%[2]d`", data, version)
	}
	// The lock shows that no server is left. PostgreSQL would take a reused or
	// unreaped process ID in this file for one.
	if err := os.RemoveAll(filepath.Join(data, "postmaster.pid")); err != nil {
		return Install{}, err
	}
	return install, h.own(data)
}

// initData makes the data under another name, so that it appears whole or not at all.
func (h *home) initData(ctx context.Context, install Install) error {
	fresh := h.path(newDataName)
	if err := h.makeFolder(newDataName); err != nil {
		return fmt.Errorf("making PostgreSQL's data folder: %w", err)
	}
	defer os.RemoveAll(fresh)
	args := []string{"-D", dataPath, "--username", superuser, "--encoding", "UTF8", "--locale", "C", "--auth", "reject", "--data-checksums"}
	initdb, err := h.spawn(filepath.Join(install.Bin, "initdb"), args, fresh)
	if err != nil {
		return err
	}
	select {
	case <-initdb.exited:
	case <-ctx.Done():
		initdb.end(syscall.SIGINT, syscall.SIGKILL)
		return fmt.Errorf("making PostgreSQL's data: %w", ctx.Err())
	}
	if !initdb.cmd.ProcessState.Success() {
		return h.log.quote(fmt.Errorf("making PostgreSQL's data: initdb failed (%s)", initdb.cmd.ProcessState))
	}
	for name, rules := range accessRules {
		path := filepath.Join(fresh, name)
		if err := errors.Join(os.WriteFile(path, []byte(rules), 0o600), syncPath(path)); err != nil {
			return err
		}
	}
	if err := os.Rename(fresh, h.path(dataName)); err != nil {
		return err
	}
	return syncPath(h.dir)
}

// own gives the server's user a data folder that was copied, or made on another
// host. The folder itself changes last, so an interrupted pass is repeated.
func (h *home) own(data string) error {
	var stat syscall.Stat_t
	if err := syscall.Stat(data, &stat); err != nil || stat.Uid == h.user.Uid {
		return err
	}
	uid, gid := int(h.user.Uid), int(h.user.Gid)
	err := filepath.WalkDir(data, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == data {
			return err
		}
		return os.Lchown(path, uid, gid)
	})
	if err != nil {
		return err
	}
	return os.Chown(data, uid, gid)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
