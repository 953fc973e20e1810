package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// What a server's folder holds.
const (
	dataName       = "data"
	newDataName    = "data.new" // until initdb has finished
	socketName     = "socket"
	logName        = "postgres.log"
	ownerLockName  = "owner.lock"
	serverLockName = "server.lock"
)

const (
	ownerWait  = 2 * time.Second // for an owner that is just ending
	orphanWait = stopTimeout     // for a server whose owner died to shut down
)

// home is a server's folder, held for this process alone.
type home struct {
	dir  string
	user syscall.Credential
	log  *boundedLog
	// ownerLock is held by this process only. serverLock is inherited by every
	// PostgreSQL process, so it is free exactly when all of them are gone.
	ownerLock, serverLock *os.File
}

func openHome(ctx context.Context, dir string) (*home, error) {
	user, err := findUser()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making PostgreSQL's folder: %w", err)
	}
	if dir, err = resolve(dir); err != nil {
		return nil, err
	}
	h := &home{dir: dir, user: user}
	if h.ownerLock, err = lock(ctx, h.path(ownerLockName), ownerWait); err != nil {
		return nil, fmt.Errorf("taking %s (is another `paddock dev` using it?): %w", dir, err)
	}
	if h.serverLock, err = lock(ctx, h.path(serverLockName), orphanWait); err != nil {
		h.ownerLock.Close()
		return nil, fmt.Errorf("waiting for an earlier PostgreSQL in %s to shut down: %w", dir, err)
	}
	h.log = &boundedLog{path: h.path(logName)}
	return h, nil
}

func (h *home) path(name string) string { return filepath.Join(h.dir, name) }

func (h *home) close() {
	h.removeSocketFolder()
	h.serverLock.Close()
	h.ownerLock.Close()
}

// makeFolder makes an empty folder that belongs to the server's user.
func (h *home) makeFolder(name string) error {
	if err := os.RemoveAll(h.path(name)); err != nil {
		return err
	}
	if err := os.Mkdir(h.path(name), 0o700); err != nil {
		return err
	}
	return os.Chown(h.path(name), int(h.user.Uid), int(h.user.Gid))
}

// resolve gives one spelling for all the paths to a folder.
func resolve(dir string) (string, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// lock returns the file at path, locked until its last descriptor is closed.
func lock(ctx context.Context, path string, wait time.Duration) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wait, fmt.Errorf("%s is still locked after %s", filepath.Base(path), wait))
	defer cancel()
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			select {
			case <-time.After(pollInterval):
				continue
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		file.Close()
		return nil, err
	}
}
