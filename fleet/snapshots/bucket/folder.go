package bucket

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	minSigningKey = 32
	listBatch     = 1024
)

// folder keeps each object as a file directly in one folder, with a hyphen for
// each slash of its name, so that no subfolder has to be made, synced or removed.
type folder struct {
	dir  string
	base *url.URL // its path ends in a slash
	key  []byte
}

func openFolder(u *url.URL, cfg Config) (Bucket, error) {
	if u.Host != "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" || !filepath.IsAbs(u.Path) {
		return nil, errors.New("a folder bucket's URL is file:// and an absolute path, such as file:///var/lib/paddock/bucket")
	}
	if len(cfg.SigningKey) < minSigningKey {
		return nil, fmt.Errorf("a folder bucket needs a signing key of at least %d bytes", minSigningKey)
	}
	base, err := url.Parse(strings.TrimSuffix(cfg.FolderBaseURL, "/") + "/")
	if err != nil || base.Host == "" || base.RawQuery != "" || (base.Scheme != "http" && base.Scheme != "https") {
		return nil, errors.New("a folder bucket needs the http or https URL at which workers reach it")
	}
	f := &folder{dir: filepath.Clean(u.Path), base: base, key: cfg.SigningKey}
	if err := errors.Join(makeDurableDir(f.dir), f.dropStaleParts()); err != nil {
		return nil, fmt.Errorf("open the bucket's folder: %w", err)
	}
	return f, nil
}

func makeDurableDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDurableDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (f *folder) path(name string) string {
	return filepath.Join(f.dir, strings.ReplaceAll(name, "/", "-"))
}

func (f *folder) SignPut(_ context.Context, name string, ttl time.Duration) (string, error) {
	return f.sign("PUT", name, ttl)
}

func (f *folder) SignGet(_ context.Context, name string, ttl time.Duration) (string, error) {
	return f.sign("GET", name, ttl)
}

func (f *folder) sign(method, name string, ttl time.Duration) (string, error) {
	if err := checkSigning(name, ttl); err != nil {
		return "", err
	}
	expires := strconv.FormatInt(time.Now().Add(ttl).UnixMilli(), 10)
	return f.base.String() + name + "?expires=" + expires + "&signature=" + f.signature(method, name, expires), nil
}

func (f *folder) signature(method, name, expires string) string {
	mac := hmac.New(sha256.New, f.key)
	fmt.Fprintf(mac, "paddock bucket v1\n%s\n%s\n%s", method, name, expires)
	return hex.EncodeToString(mac.Sum(nil))
}

func (f *folder) Put(_ context.Context, name string, data []byte) error {
	if err := checkName(name); err != nil {
		return err
	}
	return f.store(name, bytes.NewReader(data))
}

func (f *folder) Get(_ context.Context, name string) (io.ReadCloser, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	return os.Open(f.path(name))
}

func (f *folder) Delete(_ context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	if err := os.Remove(f.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return syncDir(f.dir)
}

func (f *folder) List(ctx context.Context) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for entry, err := range f.entries(ctx) {
			if err != nil {
				yield(Object{}, err)
				return
			}
			name := strings.ReplaceAll(entry.Name(), "-", "/")
			if checkName(name) != nil || !entry.Type().IsRegular() {
				continue
			}
			info, err := entry.Info()
			switch {
			case errors.Is(err, fs.ErrNotExist): // deleted meanwhile
			case err != nil:
				yield(Object{}, err)
				return
			case !yield(Object{Name: name, Size: info.Size()}, nil):
				return
			}
		}
	}
}

func (f *folder) entries(ctx context.Context) iter.Seq2[fs.DirEntry, error] {
	return func(yield func(fs.DirEntry, error) bool) {
		dir, err := os.Open(f.dir)
		if err != nil {
			yield(nil, err)
			return
		}
		defer dir.Close()
		for err = ctx.Err(); err == nil; {
			var batch []fs.DirEntry
			batch, err = dir.ReadDir(listBatch)
			for _, entry := range batch {
				if !yield(entry, nil) {
					return
				}
			}
			if err == nil {
				err = ctx.Err()
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(nil, err)
		}
	}
}

func (f *folder) Check(context.Context) error {
	if err := unix.Access(f.dir+"/", unix.R_OK|unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("the bucket's folder %s cannot be used: %w", f.dir, err)
	}
	return nil
}
