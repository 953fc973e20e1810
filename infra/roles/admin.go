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

// JoinToken returns a token with which workers can join the servers whose data folder is given.
func JoinToken(ctx context.Context, data string, lifetime time.Duration) (string, error) {
	if _, err := os.Stat(filepath.Join(data, "secrets")); err != nil {
		return "", fmt.Errorf("%w; give the folder of a server that has started with --data", err)
	}
	t, err := openTrust(ctx, data)
	if err != nil {
		return "", err
	}
	return t.joinToken(lifetime), nil
}

func (t trust) joinToken(lifetime time.Duration) string {
	return control.JoinToken(t.authority, t.signer, time.Now().Add(lifetime))
}
