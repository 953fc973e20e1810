package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// OfficialURL is where Firecracker's makers publish the files of the pinned release.
const OfficialURL = "https://github.com/firecracker-microvm/firecracker/releases/download/v" + Version

const (
	releaseSuffix = "-v" + Version + "-x86_64"
	archiveName   = "firecracker" + releaseSuffix + ".tgz"
	checksumName  = archiveName + ".sha256.txt"
	archiveFolder = "release" + releaseSuffix
)

// Limits of one download.
const (
	checksumTimeout  = 30 * time.Second // short, so that a host with no way out soon knows
	archiveTimeout   = 5 * time.Minute
	maxChecksumBytes = 4 << 10
	maxArchiveBytes  = 64 << 20
	maxUnpackedBytes = 512 << 20
)

// Dir is the folder under cacheDir that Install fills.
func Dir(cacheDir string) string {
	return filepath.Join(cacheDir, "firecracker-v"+Version)
}

// Install downloads the pinned release from baseURL, verifies it against the
// checksum file that is published beside it, and puts its two programs in
// Dir(cacheDir). That folder appears whole or not at all. Of several calls at
// once, the first to finish wins and all succeed.
func Install(ctx context.Context, baseURL, cacheDir string) error {
	if err := os.MkdirAll(cacheDir, 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(cacheDir, ".firecracker-download-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	archive, err := fetchVerified(ctx, baseURL)
	if err != nil {
		return err
	}
	if err := unpack(archive, staging); err != nil {
		return fmt.Errorf("unpack %s: %w", archiveName, err)
	}
	if err := os.Chmod(staging, 0o755); err != nil {
		return err
	}
	if err := os.Rename(staging, Dir(cacheDir)); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func fetchVerified(ctx context.Context, baseURL string) ([]byte, error) {
	listing, err := fetch(ctx, baseURL+"/"+checksumName, maxChecksumBytes, checksumTimeout)
	if err != nil {
		return nil, fmt.Errorf("download %s: %w", checksumName, err)
	}
	published, err := parseChecksum(string(listing))
	if err != nil {
		return nil, err
	}
	archive, err := fetch(ctx, baseURL+"/"+archiveName, maxArchiveBytes, archiveTimeout)
	if err != nil {
		return nil, fmt.Errorf("download %s: %w", archiveName, err)
	}
	if actual := sha256.Sum256(archive); !bytes.Equal(actual[:], published) {
		return nil, fmt.Errorf("%s has the checksum %x, but the published one is %x", archiveName, actual, published)
	}
	return archive, nil
}

func fetch(ctx context.Context, url string, maxBytes int64, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %s", response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("the transfer was cut after %d bytes: %w", len(body), err)
	}
	if int64(len(body)) > maxBytes {
		return nil, fmt.Errorf("it is larger than %d bytes", maxBytes)
	}
	return body, nil
}

// parseChecksum finds the archive's digest in the output of sha256sum.
func parseChecksum(listing string) ([]byte, error) {
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		if len(fields) != 2 || strings.TrimPrefix(fields[1], "*") != archiveName {
			continue
		}
		if digest, err := hex.DecodeString(fields[0]); err == nil && len(digest) == sha256.Size {
			return digest, nil
		}
	}
	return nil, fmt.Errorf("%s gives no SHA-256 checksum for %s", checksumName, archiveName)
}

// unpack writes the two programs into dir. A name in the archive only ever
// selects an entry; it never becomes part of a path.
func unpack(archive []byte, dir string) error {
	wanted := map[string]string{
		path.Join(archiveFolder, firecrackerName+releaseSuffix): firecrackerName,
		path.Join(archiveFolder, jailerName+releaseSuffix):      jailerName,
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	entries := tar.NewReader(io.LimitReader(unzipped, maxUnpackedBytes))
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := checkEntry(entry); err != nil {
			return err
		}
		name, ok := wanted[path.Clean(entry.Name)]
		if !ok {
			continue
		}
		if entry.Typeflag != tar.TypeReg {
			return fmt.Errorf("the entry %q is not a regular file", entry.Name)
		}
		if err := writeProgram(filepath.Join(dir, name), entries); err != nil {
			return err
		}
		delete(wanted, path.Clean(entry.Name))
	}
	for name := range wanted {
		return fmt.Errorf("it lacks %s", name)
	}
	return nil
}

func checkEntry(entry *tar.Header) error {
	if !filepath.IsLocal(entry.Name) {
		return fmt.Errorf("the entry %q points outside the archive", entry.Name)
	}
	if entry.Size > maxUnpackedBytes {
		return fmt.Errorf("the entry %q is larger than %d bytes", entry.Name, maxUnpackedBytes)
	}
	return nil
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
