package ocitest

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"paddock/vm/image/oci"
	"paddock/vm/vmtest"
)

// An Entry of a layer. Its size is that of Content.
type Entry struct {
	tar.Header
	Content string
}

// A Layer is the entries of one tar, in order.
type Layer []Entry

// File is root's, with mode 0644.
func File(path, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: 0o644}, content}
}

// Dir is root's, with mode 0755.
func Dir(path string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: path, Mode: 0o755}}
}

// Symlink points at target.
func Symlink(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: target, Mode: 0o777}}
}

// Hardlink is another name for target.
func Hardlink(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: path, Linkname: target}}
}

// Tar returns the layer as a plain tar.
func (l Layer) Tar(t testing.TB) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range l {
		entry.Size = int64(len(entry.Content))
		must(t, w.WriteHeader(&entry.Header))
		_, err := io.WriteString(w, entry.Content)
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

// Busybox is a layer with only /bin: the host's busybox-static and its commands.
func Busybox(t testing.TB) Layer {
	t.Helper()
	vmtest.Need(t, "busybox")
	path, err := exec.LookPath("busybox")
	must(t, err)
	program, err := os.ReadFile(path)
	must(t, err)
	if file, err := elf.NewFile(bytes.NewReader(program)); err != nil || file.Section(".interp") != nil {
		vmtest.Missing(t, "this test needs busybox-static")
	}
	commands, err := exec.Command(path, "--list").Output()
	must(t, err)
	busybox := File("bin/busybox", string(program))
	busybox.Mode = 0o755
	layer := Layer{Dir("bin"), busybox}
	for command := range strings.FieldsSeq(string(commands)) {
		if command != "busybox" {
			layer = append(layer, Symlink("bin/"+command, "busybox"))
		}
	}
	return layer
}

// Image returns an image for linux/amd64.
func Image(t testing.TB, config oci.Config, layers ...Layer) v1.Image {
	t.Helper()
	return ImageFor(t, "amd64", config, layers...)
}

// ImageFor returns an image for Linux on an architecture.
func ImageFor(t testing.TB, architecture string, c oci.Config, layers ...Layer) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: c.Env, User: c.User, WorkingDir: c.Workdir, Entrypoint: c.Entrypoint, Cmd: c.Cmd},
	})
	must(t, err)
	for _, entries := range layers {
		plain := entries.Tar(t)
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(plain)), nil }, tarball.WithCompressedCaching)
		must(t, err)
		image, err = mutate.AppendLayers(image, layer)
		must(t, err)
	}
	return image
}

// Index lists each image under its platform.
func Index(t testing.TB, images ...v1.Image) v1.ImageIndex {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		must(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index
}

// DockerArchive returns an image as `docker save` writes it.
func DockerArchive(t testing.TB, image v1.Image) []byte {
	t.Helper()
	var out bytes.Buffer
	must(t, tarball.Write(name.MustParseReference("test:latest"), image, &out))
	return out.Bytes()
}

// LayoutArchive returns a tar of an OCI layout that holds an index of the images.
func LayoutArchive(t testing.TB, images ...v1.Image) []byte {
	t.Helper()
	dir := t.TempDir()
	_, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: Index(t, images...)}))
	must(t, err)
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	must(t, w.AddFS(os.DirFS(dir)))
	must(t, w.Close())
	return out.Bytes()
}
