package postgres

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

const (
	installRoot = "/usr/lib/postgresql" // Debian's and Ubuntu's: one folder for each major version
	minVersion  = 14
)

// Install is one major version of PostgreSQL's server programs.
type Install struct {
	Version int
	Bin     string
}

// Find returns the newest PostgreSQL that is installed. Its error names the fix.
func Find() (Install, error) {
	entries, _ := os.ReadDir(installRoot) // no folder means no install
	var newest Install
	for _, entry := range entries {
		version, err := strconv.Atoi(entry.Name())
		if install, ok := installed(version); err == nil && ok && version > newest.Version {
			newest = install
		}
	}
	if newest.Version < minVersion {
		return Install{}, fmt.Errorf("no PostgreSQL server of version %d or later is in %s: run `apt-get install postgresql`, or pass --database-url",
			minVersion, installRoot)
	}
	return newest, nil
}

// installed looks for the server itself: a client package makes the same folder.
func installed(version int) (Install, bool) {
	bin := filepath.Join(installRoot, strconv.Itoa(version), "bin")
	_, err := os.Stat(filepath.Join(bin, "postgres"))
	return Install{Version: version, Bin: bin}, err == nil
}

// findUser returns the account that Debian's package makes for the server.
func findUser() (syscall.Credential, error) {
	account, err := user.Lookup("postgres")
	if err != nil {
		return syscall.Credential{}, fmt.Errorf("PostgreSQL has no user to run as: run `apt-get install postgresql`: %w", err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
