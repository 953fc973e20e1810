// Package local is a secrets.Store in a folder, for a single host. Several
// processes may share it.
//
// Each value is a file: a version byte, then AES-256-GCM under the folder's
// master key, bound to the value's path. The master key is the file master.key
// in the same folder, so only a copy that leaves it out is safe to lose.
package local

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"paddock/secrets"
)

const (
	version       = 1
	masterKeyName = "master.key"
	valueSuffix   = ".sealed"

	// checkPath holds an empty value, by which Open knows the right master key.
	checkPath secrets.Path = "master-key-check"
)

// Store is an open folder of secrets.
type Store struct {
	dir  string
	aead cipher.AEAD
}

var _ secrets.Store = (*Store)(nil)

// Open opens the store in dir, making it and its master key on first use. It
// refuses a store whose master key is missing or is not the one that made it.
func Open(dir string) (*Store, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), syncFolder(filepath.Dir(dir))); err != nil {
		return nil, fmt.Errorf("making the secret store: %w", err)
	}
	s := &Store{dir: dir}
	keyFile := filepath.Join(dir, masterKeyName)
	if _, err := os.Stat(s.file(checkPath)); errors.Is(err, fs.ErrNotExist) {
		if err := publish(keyFile, secrets.NewKey().Encode(), os.Link); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("making the secret store's master key: %w", err)
		}
	}
	var err error
	if s.aead, err = readMasterKey(keyFile); err != nil {
		return nil, fmt.Errorf("reading the master key %s, without which no secret or snapshot can be read: %w", keyFile, err)
	}
	if _, err := secrets.GetOrCreate(context.Background(), s, checkPath, func() ([]byte, error) { return nil, nil }); err != nil {
		return nil, fmt.Errorf("opening the secret store with %s: %w", keyFile, err)
	}
	return s, nil
}

func readMasterKey(file string) (cipher.AEAD, error) {
	stored, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	key, err := secrets.ParseKey(stored)
	if err != nil {
		return nil, err
	}
	return key.AEAD()
}

// Get implements secrets.Store.
func (s *Store) Get(_ context.Context, path secrets.Path) ([]byte, error) {
	if err := path.Check(); err != nil {
		return nil, err
	}
	sealed, err := os.ReadFile(s.file(path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, secrets.ErrNotFound
	case err != nil:
		return nil, err
	case len(sealed) == 0 || sealed[0] != version:
		return nil, fmt.Errorf("%s is damaged, or was written by a newer Paddock", s.file(path))
	}
	value, err := s.aead.Open(nil, nil, sealed[1:], []byte(path))
	if err != nil {
		return nil, fmt.Errorf("%s cannot be decrypted: the master key is wrong, or the file is damaged", s.file(path))
	}
	return value, nil
}

// Create implements secrets.Store.
func (s *Store) Create(_ context.Context, path secrets.Path, value []byte) error {
	err := s.write(path, value, os.Link)
	if errors.Is(err, fs.ErrExist) {
		return secrets.ErrExists
	}
	return err
}

// Put implements secrets.Store.
func (s *Store) Put(_ context.Context, path secrets.Path, value []byte) error {
	return s.write(path, value, os.Rename)
}

// Delete implements secrets.Store.
func (s *Store) Delete(_ context.Context, path secrets.Path) error {
	if err := path.Check(); err != nil {
		return err
	}
	if err := os.Remove(s.file(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return syncFolder(s.dir)
}

// file keeps the folder flat. No path has a dot, so no two share a file.
func (s *Store) file(path secrets.Path) string {
	return filepath.Join(s.dir, strings.ReplaceAll(string(path), "/", ".")+valueSuffix)
}

func (s *Store) write(path secrets.Path, value []byte, place func(from, to string) error) error {
	if err := secrets.CheckWrite(path, value); err != nil {
		return err
	}
	return publish(s.file(path), s.aead.Seal([]byte{version}, nil, value, []byte(path)), place)
}

// publish makes file appear whole and durable, with mode 0600. place is os.Link
// to keep a file that exists, or os.Rename to replace it.
func publish(file string, data []byte, place func(from, to string) error) error {
	dir := filepath.Dir(file)
	temp, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	// Sync even after losing a race, since the caller goes on to use the winner's file.
	placed := place(temp.Name(), file)
	if err := syncFolder(dir); err != nil {
		return err
	}
	return placed
}

func syncFolder(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
