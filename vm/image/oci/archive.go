package oci

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	maxArchiveBytes   = 32 << 30
	maxArchiveEntries = 10_000
	// Beyond its first freeArchiveBytes, an archive may unpack to maxArchiveRatio times its size.
	freeArchiveBytes = 64 << 20
	maxArchiveRatio  = 100
)

// OpenArchive reads an OCI layout or the output of `docker save`, as a tar that
// may be compressed. It keeps a nameless copy under scratch until Close.
func OpenArchive(ctx context.Context, r io.Reader, scratch string) (*Image, error) {
	spool, err := os.CreateTemp(scratch, "archive-")
	if err != nil {
		return nil, err
	}
	var image *Image
	if err = os.Remove(spool.Name()); err == nil {
		image, err = readArchive(ctx, r, spool)
	}
	if err != nil {
		spool.Close()
		return nil, orCancelled(ctx, err)
	}
	image.spool = spool
	return image, nil
}

func readArchive(ctx context.Context, r io.Reader, spool *os.File) (*Image, error) {
	packed := &meter{ctx: ctx, r: r, limit: func() int64 { return maxArchiveBytes }}
	plain, err := decompress(packed)
	if err != nil {
		return nil, within("the archive", err)
	}
	defer plain.Close()
	size, err := io.Copy(spool, &meter{ctx: ctx, r: plain, limit: func() int64 {
		return min(maxArchiveBytes, freeArchiveBytes+maxArchiveRatio*packed.count.Load())
	}})
	if err != nil {
		return nil, within("the archive", err)
	}
	a, err := indexArchive(io.NewSectionReader(spool, 0, size))
	if err != nil {
		return nil, err
	}
	if r, err := a.open("index.json"); err == nil {
		doc, digest, err := decode[document]("archive's index.json", r, v1.Hash{})
		if err != nil {
			return nil, err
		} else if len(doc.Manifests) > 0 {
			return resolve(ctx, a, doc, digest)
		}
	}
	return a.dockerImage()
}

// An archive is read in place. Its names never reach the file system.
type archive struct {
	files map[string]*io.SectionReader
	links map[string]string // `docker save` links a repeated layer to its first copy
}

func indexArchive(whole *io.SectionReader) (archive, error) {
	a := archive{map[string]*io.SectionReader{}, map[string]string{}}
	entries := tar.NewReader(whole)
	for range maxArchiveEntries + 1 {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return a, nil
		} else if err != nil {
			return a, refuse("the archive is not a whole tar file: %w", err)
		}
		if _, err := split(header.Name); err != nil || len(header.Linkname) > maxPathBytes {
			return a, refuse("the archive's entry %.200q has \"..\" in its path, or is too long", header.Name)
		}
		switch name := path.Join("/", header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, _ := whole.Seek(0, io.SeekCurrent) // it cannot fail
			a.files[name] = io.NewSectionReader(whole, offset, header.Size)
		case tar.TypeSymlink:
			a.links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			a.links[name] = path.Join("/", header.Linkname)
		}
	}
	return a, refuse("the archive has more than %d entries: it must come from `docker save`, not `docker export`", maxArchiveEntries)
}

func (a archive) open(name string) (io.ReadCloser, error) {
	clean := path.Join("/", name)
	file := a.files[clean]
	if file == nil {
		file = a.files[a.links[clean]]
	}
	if file == nil {
		return nil, refuse("the archive lacks %.200q", name)
	}
	return io.NopCloser(io.NewSectionReader(file, 0, file.Size())), nil
}

func (a archive) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return a.blob(ctx, digest)
}

func (a archive) blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return a.open(strings.Join([]string{"blobs", digest.Algorithm, digest.Hex}, "/"))
}

// dockerImage reads the older format of `docker save`, which has no manifest
// with digests. There the config's digest names the image.
func (a archive) dockerImage() (*Image, error) {
	type saved struct {
		Config string
		Layers []string
	}
	r, err := a.open("manifest.json")
	if err != nil {
		return nil, refuse("the archive has no index.json or manifest.json: it must be an OCI layout or come from `docker save`")
	}
	images, _, err := decode[[]saved]("archive's manifest.json", r, v1.Hash{})
	if err != nil {
		return nil, err
	}
	if images = slices.CompactFunc(images, func(a, b saved) bool { return a.Config == b.Config }); len(images) != 1 {
		return nil, severalImages(len(images))
	}
	if r, err = a.open(images[0].Config); err != nil {
		return nil, err
	}
	config, digest, err := decode[v1.ConfigFile]("image's config", r, v1.Hash{})
	if err != nil {
		return nil, err
	}
	if len(config.RootFS.DiffIDs) != len(images[0].Layers) {
		return nil, refuse("the archive has %d layers, but its config lists %d", len(images[0].Layers), len(config.RootFS.DiffIDs))
	}
	var layers []layer
	for i, name := range images[0].Layers {
		layers = append(layers, layer{config.RootFS.DiffIDs[i], true, func(context.Context) (io.ReadCloser, error) { return a.open(name) }})
	}
	return newImage(digest, config, layers)
}
