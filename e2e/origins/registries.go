package origins

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"
)

// Registry is the host that the registries' own links name.
const Registry = "registry." + Domain

// registryFiles are, by path, registries for apt, pip and npm. Each has one package, "tiny".
func registryFiles(t testing.TB) map[string][]byte {
	const control, wheelPath = "Package: tiny\nVersion: 1.0\nArchitecture: all\nMaintainer: nobody\nDescription: tiny\n", "/pip/tiny-1.0-py3-none-any.whl"
	deb := []byte("!<arch>\n")
	deb = appendMember(deb, "debian-binary", []byte("2.0\n"))
	deb = appendMember(deb, "control.tar.gz", tarball(t, map[string]string{"control": control}))
	deb = appendMember(deb, "data.tar.gz", tarball(t, map[string]string{"tiny.txt": "from apt\n"}))
	return map[string][]byte{
		"/apt/Packages": fmt.Appendf(nil, "%sFilename: tiny.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256(deb)),
		"/apt/tiny.deb": deb,

		"/pip/tiny/": fmt.Appendf(nil, `<!DOCTYPE html><a href="%s">tiny</a>`, wheelPath),
		wheelPath: zipped(t, map[string]string{
			"tiny.py":                     "# from pip\n",
			"tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
			"tiny-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"tiny-1.0.dist-info/RECORD":   "",
		}),

		"/npm/tiny": fmt.Appendf(nil, `{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://%s/npm/tiny.tgz"}}}}`, Registry),
		"/npm/tiny.tgz": tarball(t, map[string]string{
			"package/package.json": `{"name": "tiny", "version": "1.0.0"}`, "package/index.js": "// from npm\n",
		}),
	}
}

// appendMember adds a file to an archive in ar's format.
func appendMember(archive []byte, name string, data []byte) []byte {
	archive = fmt.Appendf(archive, "%-16s%-12d%-6d%-6d%-8o%-10d`\n%s", name, 0, 0, 0, 0o644, len(data), data)
	return append(archive, "\n"[:len(data)%2]...)
}

func tarball(t testing.TB, files map[string]string) []byte {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	must(t, archive.AddFS(asFS(files)), archive.Close(), compressed.Close())
	return out.Bytes()
}

func zipped(t testing.TB, files map[string]string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	must(t, archive.AddFS(asFS(files)), archive.Close())
	return out.Bytes()
}

func asFS(files map[string]string) fs.FS {
	all := fstest.MapFS{}
	for name, text := range files {
		all[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	return all
}
