package worker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"paddock/egress/dial"
	"paddock/fleet/snapshots/parts"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/vm"
	"paddock/vm/image/oci"
)

// importsAtOnce bounds the images that are unpacked at one time. The rest wait.
const importsAtOnce = 2

func (w *Worker) scratchDir() string { return filepath.Join(w.config.Volume.Path(), "scratch") }

// ResolveImage implements workerpb.ImageServiceHandler.
func (w *Worker) ResolveImage(ctx context.Context, request *workerpb.RegistryImage) (*workerpb.ResolveImageResponse, error) {
	reply := &workerpb.ResolveImageResponse{}
	return reply, w.withImages(ctx, func(ctx context.Context, registries http.RoundTripper) error {
		image, err := pull(ctx, registries, request)
		if err != nil {
			return err
		}
		reply.Digest, reply.Pinned = image.Digest, image.Pinned
		image.Close()
		return nil
	})
}

// ImportImage implements workerpb.ImageServiceHandler.
func (w *Worker) ImportImage(ctx context.Context, request *workerpb.ImportImageRequest) (*workerpb.ImportImageResponse, error) {
	var reply *workerpb.ImportImageResponse
	err := w.withImages(ctx, func(ctx context.Context, registries http.RoundTripper) (err error) {
		// A registry can be slow on purpose, so one tenant never has every turn.
		own, _ := w.importers.LoadOrStore(sha256.Sum256(request.GetSnapshot().GetOwnKey()), make(chan struct{}, 1))
		for _, turns := range []chan struct{}{own.(chan struct{}), w.imports} {
			select {
			case turns <- struct{}{}:
				defer func() { <-turns }()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		reply, err = w.importImage(ctx, registries, request)
		return err
	})
	return reply, err
}

// withImages runs a call that ends with its caller, and reaches registries only through the guarded dialer.
func (w *Worker) withImages(ctx context.Context, work func(context.Context, http.RoundTripper) error) error {
	return w.answer(ctx, func(callCtx context.Context) error {
		callCtx, cancel := context.WithCancel(callCtx)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		client := w.config.Dialer.HTTPClient()
		defer client.CloseIdleConnections()
		err := work(callCtx, client.Transport)
		if denied, ok := errors.AsType[*dial.DeniedError](err); ok {
			return fault.New(fault.Forbidden, "registry_denied", "the registry cannot be reached: %s", denied)
		}
		if mistake, ok := errors.AsType[*oci.Error](err); ok {
			return fault.New(fault.Invalid, "image_unusable", "%s", mistake)
		}
		return err
	})
}

func pull(ctx context.Context, registries http.RoundTripper, from *workerpb.RegistryImage) (*oci.Image, error) {
	return oci.Pull(ctx, from.GetReference(), oci.Registry{
		Transport: registries, PlainHTTP: isPrivateRegistry(from.GetReference()),
		Credentials: oci.Credentials{Username: from.GetUsername(), Password: from.GetPassword()},
	})
}

// isPrivateRegistry reports whether a reference spells out an address that the
// dialer refuses unless the operator has opened it. Only those may go without TLS.
func isPrivateRegistry(reference string) bool {
	host, _, _ := strings.Cut(reference, "/")
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && dial.Classify(addr.Unmap()) != "")
}

func (w *Worker) importImage(ctx context.Context, registries http.RoundTripper, request *workerpb.ImportImageRequest) (_ *workerpb.ImportImageResponse, err error) {
	if w.disk.low.Load() {
		return nil, errDiskFull()
	}
	if err := os.MkdirAll(w.scratchDir(), 0o700); err != nil {
		return nil, err
	}
	var image *oci.Image
	if request.GetArchive() != nil {
		image, err = w.openArchive(ctx, request.GetArchive(), request.GetSnapshot().GetOwnKey())
	} else {
		image, err = pull(ctx, registries, request.GetImage())
	}
	if err != nil {
		return nil, err
	}
	defer image.Close()
	entry, err := w.cache.Create(request.GetSnapshot().GetId(), func(dir string) error {
		return image.WriteDisk(ctx, oci.Disk{Path: filepath.Join(dir, vm.DiskFile), Bytes: int64(request.GetDiskMib()) << 20, Scratch: w.scratchDir()})
	})
	if err != nil {
		return nil, err
	}
	defer entry.Release()
	upload, err := w.uploadFiles(ctx, entry, request.GetSnapshot(), nil)
	config := image.Config
	return &workerpb.ImportImageResponse{
		Upload: upload, Env: config.Env, User: config.User, Workdir: config.Workdir, Entrypoint: config.Entrypoint, Cmd: config.Cmd,
	}, err
}

func (w *Worker) openArchive(ctx context.Context, upload *workerpb.Upload, key []byte) (*oci.Image, error) {
	file, err := parts.NewFile(key, upload.GetId())
	if err != nil {
		return nil, err
	}
	var failure error // ours, which the archive's reader could take for a bad archive
	image, err := oci.OpenArchive(ctx, file.Reader(len(upload.GetPartUrls()), func(n int) (body io.ReadCloser, _ error) {
		body, failure = w.getObject(ctx, upload.GetPartUrls()[n])
		return body, failure
	}), w.scratchDir())
	if failure != nil {
		return nil, fault.New(fault.Unavailable, "storage_unavailable", "the archive could not be read from the bucket: %s", failure)
	}
	return image, err
}

// getObject's errors leave the signed URL out.
func (w *Worker) getObject(ctx context.Context, url string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	response, err := w.config.Bucket.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("status %d", response.StatusCode)
	}
	return response.Body, nil
}
