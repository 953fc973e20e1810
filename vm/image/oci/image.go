// Package oci turns a container image, from a registry or an archive, into a
// guest's disk. An image is untrusted: its paths are resolved in memory, and the
// host follows none of its links and runs none of its programs.
package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	maxDocumentBytes = 4 << 20 // of an index, a manifest or a config
	maxIndexDepth    = 4
	maxLayers        = 128
	maxVariables     = 1024
	maxVariableBytes = 128 << 10 // together
	maxMessageBytes  = 1000
)

// Error is a fault of the image or its registry, not of this host. Its message
// is for the user, and holds no credential.
type Error struct {
	message string
	cause   error
}

func (e *Error) Error() string { return e.message }
func (e *Error) Unwrap() error { return e.cause }

func refuse(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	message := err.Error()
	message = strings.ToValidUTF8(strings.ReplaceAll(message[:min(len(message), maxMessageBytes)], "\x00", ""), "")
	return &Error{message, errors.Unwrap(err)}
}

// within says where err happened, and keeps whose fault it is.
func within(place string, err error) error {
	if _, theirs := errors.AsType[*Error](err); theirs {
		return refuse("%s: %w", place, err)
	}
	return fmt.Errorf("%s: %w", place, err)
}

// Config is how an image wants its programs run.
type Config struct {
	Env             []string // NAME=value
	User, Workdir   string
	Entrypoint, Cmd []string
}

// Image is an image for linux/amd64 whose layers have not been read yet.
type Image struct {
	// Digest names the content, which WriteDisk checks against it.
	Digest string
	// Pinned is a reference that always pulls this image. An archive has none.
	Pinned string
	Config Config

	layers []layer
	spool  io.Closer
}

// A layer is known by the digest of its stored bytes, or else of its plain tar.
type layer struct {
	digest  v1.Hash
	ofPlain bool
	open    func(context.Context) (io.ReadCloser, error)
}

// Close frees an archive's copy.
func (i *Image) Close() {
	if i.spool != nil {
		_ = i.spool.Close() // nothing in it is kept
	}
}

// A store holds manifests and blobs by digest.
type store interface {
	manifest(context.Context, v1.Hash) (io.ReadCloser, error)
	blob(context.Context, v1.Hash) (io.ReadCloser, error)
}

// document is an index or a manifest.
type document struct {
	SchemaVersion int             `json:"schemaVersion"`
	Manifests     []v1.Descriptor `json:"manifests"`
	Config        *v1.Descriptor  `json:"config"`
	Layers        []v1.Descriptor `json:"layers"`
}

// decode reads and closes a JSON document, checks it against want unless that
// is zero, and returns its digest.
func decode[T any](what string, r io.ReadCloser, want v1.Hash) (value T, digest v1.Hash, err error) {
	defer r.Close()
	var text strings.Builder
	digest, size, err := v1.SHA256(io.TeeReader(io.LimitReader(r, maxDocumentBytes+1), &text))
	switch {
	case err != nil:
		return value, digest, refuse("the %s cannot be read: %w", what, err)
	case size > maxDocumentBytes:
		return value, digest, refuse("the %s is larger than %d MiB", what, maxDocumentBytes>>20)
	case want != v1.Hash{} && digest != want:
		return value, digest, refuse("the %s does not match its digest %s", what, want)
	}
	if err := json.Unmarshal([]byte(text.String()), &value); err != nil {
		return value, digest, refuse("the %s is not valid: %w", what, err)
	}
	return value, digest, nil
}

// resolve follows indexes from doc to the image for linux/amd64.
func resolve(ctx context.Context, s store, doc document, digest v1.Hash) (*Image, error) {
	for depth := 0; len(doc.Manifests) > 0; depth++ {
		if depth == maxIndexDepth {
			return nil, refuse("the image's indexes nest more than %d deep", maxIndexDepth)
		}
		chosen, err := choose(doc.Manifests)
		if err != nil {
			return nil, err
		}
		r, err := s.manifest(ctx, chosen)
		if err != nil {
			return nil, err
		}
		if doc, digest, err = decode[document]("manifest", r, chosen); err != nil {
			return nil, err
		}
	}
	if doc.SchemaVersion != 2 || doc.Config == nil || !doc.Config.MediaType.IsConfig() {
		return nil, refuse("this is not a container image in the OCI or Docker schema 2 format")
	}
	r, err := s.blob(ctx, doc.Config.Digest)
	if err != nil {
		return nil, err
	}
	config, _, err := decode[v1.ConfigFile]("image's config", r, doc.Config.Digest)
	if err != nil {
		return nil, err
	}
	var layers []layer
	for _, l := range doc.Layers {
		// A foreign layer's URLs are ignored: it is in the store, or it is missing.
		layers = append(layers, layer{digest: l.Digest, open: func(ctx context.Context) (io.ReadCloser, error) { return s.blob(ctx, l.Digest) }})
	}
	return newImage(digest, config, layers)
}

// choose picks the entry for linux/amd64, or else the only one with no platform.
func choose(entries []v1.Descriptor) (v1.Hash, error) {
	var fitting, unmarked []v1.Hash
	var others []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil:
			unmarked = append(unmarked, entry.Digest)
		case p.OS == "linux" && p.Architecture == "amd64" && (p.Variant == "" || p.Variant == "v1"):
			return entry.Digest, nil
		case p.OS == "linux" && p.Architecture == "amd64":
			fitting = append(fitting, entry.Digest)
		case p.OS != "unknown": // an attestation
			others = append(others, p.String())
		}
	}
	switch unmarked = slices.Compact(unmarked); {
	case len(fitting) > 0:
		return fitting[0], nil
	case len(unmarked) == 1:
		return unmarked[0], nil
	case len(unmarked) > 1:
		return v1.Hash{}, severalImages(len(unmarked))
	}
	return v1.Hash{}, wrongPlatform(strings.Join(others, ", "))
}

func severalImages(count int) error {
	return refuse("there are %d images here: give exactly one", count)
}

func wrongPlatform(found string) error {
	return refuse("the image is for %.200q, but a sandbox runs linux/amd64: build it with --platform linux/amd64", found)
}

func newImage(digest v1.Hash, file v1.ConfigFile, layers []layer) (*Image, error) {
	if file.OS != "linux" || file.Architecture != "amd64" {
		return nil, wrongPlatform(file.OS + "/" + file.Architecture)
	}
	if len(layers) > maxLayers {
		return nil, refuse("the image has %d layers, and the limit is %d", len(layers), maxLayers)
	}
	c := file.Config
	if len(c.Env) > maxVariables || len(strings.Join(c.Env, "")) > maxVariableBytes {
		return nil, refuse("the image has more than %d variables, or %d KiB of them", maxVariables, maxVariableBytes>>10)
	}
	if strings.Contains(strings.Join(slices.Concat(c.Env, c.Entrypoint, c.Cmd, []string{c.User, c.WorkingDir}), ""), "\x00") {
		return nil, refuse("the image's config holds a NUL character")
	}
	config := Config{Env: c.Env, User: c.User, Workdir: c.WorkingDir, Entrypoint: c.Entrypoint, Cmd: c.Cmd}
	return &Image{Digest: digest.String(), Config: config, layers: layers}, nil
}
