package roles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"paddock/fleet/control"
	"paddock/secrets/vault"
	"paddock/tenants/db"
)

// OpenDatabase opens the database for an operator's command: the one at url,
// or else the one that `paddock dev` is using in the folder data.
func OpenDatabase(ctx context.Context, url, data string) (*db.DB, error) {
	if url == "" {
		saved, err := os.ReadFile(filepath.Join(data, databaseFile))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("`paddock dev` is not running in %s; give its folder with --data, or a database with --database-url", data)
		case errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("%w; run this with sudo", err)
		case err != nil:
			return nil, err
		}
		url = string(saved)
	}
	return db.Open(ctx, url)
}

// JoinToken returns a token with which workers can join the servers that use a Vault, or else a data folder.
func JoinToken(ctx context.Context, data string, config vault.Config, lifetime time.Duration) (_ string, err error) {
	if _, err := os.Stat(filepath.Join(data, localStore)); err != nil && config.Address == "" {
		return "", fmt.Errorf("%w; give the server's --vault-addr, or its --data once it has started", err)
	}
	var opened closers
	defer func() { err = errors.Join(err, opened.close()) }()
	t, err := opened.openTrust(ctx, data, config, false)
	if err != nil {
		return "", err
	}
	return t.joinToken(lifetime), nil
}

func (t trust) joinToken(lifetime time.Duration) string {
	return control.JoinToken(t.authority, t.signer, time.Now().Add(lifetime))
}
