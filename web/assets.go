// Package web is how the console looks: templ components, styles and scripts. It knows no service.
// A page is a component that takes a struct of what it shows, and package console fills that in.
package web

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
)

// Root is where the console is served.
const Root = "/console"

// AssetsPath is where Assets must be mounted.
const AssetsPath = Root + "/assets/"

//go:embed assets
var embedded embed.FS

var contentTypes = map[string]string{
	".css":   "text/css; charset=utf-8",
	".js":    "text/javascript; charset=utf-8",
	".svg":   "image/svg+xml",
	".txt":   "text/plain; charset=utf-8",
	".woff2": "font/woff2",
}

type assetFile struct {
	plain   []byte
	gzipped func() []byte
}

// bundle is all the assets. Its version is in their URLs, so browsers may keep them for ever.
type bundle struct {
	version string
	files   map[string]assetFile
}

var assets = sync.OnceValue(func() bundle {
	files, sum := map[string]assetFile{}, sha256.New()
	err := fs.WalkDir(embedded, "assets", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		plain, err := embedded.ReadFile(name)
		sum.Write(plain)
		files[strings.TrimPrefix(name, "assets/")] = assetFile{plain, sync.OnceValue(func() []byte { return compress(plain) })}
		return err
	})
	if err != nil {
		panic(err) // the files are part of the binary
	}
	return bundle{version: hex.EncodeToString(sum.Sum(nil)[:6]), files: files}
})

func compress(plain []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(plain) // a buffer takes everything
	_ = writer.Close()
	return packed.Bytes()
}

func asset(name string) string { return AssetsPath + assets().version + "/" + name }

// Assets serves the styles, scripts and fonts.
func Assets() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		version, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, AssetsPath), "/")
		file, found := assets().files[name]
		if !found {
			http.NotFound(w, r)
			return
		}
		header, body := w.Header(), file.plain
		header.Set("Content-Type", contentTypes[path.Ext(name)])
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Vary", "Accept-Encoding")
		// During an upgrade, one server is asked for what another's page named.
		header.Set("Cache-Control", "no-store")
		if version == assets().version {
			header.Set("Cache-Control", "public, max-age=31536000, immutable")
		}
		if path.Ext(name) != ".woff2" && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			header.Set("Content-Encoding", "gzip")
			body = file.gzipped()
		}
		_, _ = w.Write(body) // a browser that has gone needs no answer
	})
}
