package worker

import (
	"context"
	"errors"

	"paddock/fleet/workerpb"
	"paddock/vm"
	"paddock/vm/snapshot"
)

// fetch pins a snapshot in the cache, downloading it if need be.
func (w *Worker) fetch(ctx context.Context, ref *workerpb.SnapshotRef) (*snapshot.Entry, error) {
	if ref.GetManifest() != "" {
		return w.cache.Fetch(ctx, storeRef(ref), w.remote("", ref.GetId()))
	}
	if entry, ok := w.cache.Open(ref.GetId()); ok {
		return entry, nil
	}
	return nil, errors.New("the snapshot was evicted before it was used")
}

func (w *Worker) upload(ctx context.Context, entry *snapshot.Entry, target, parent *workerpb.SnapshotRef) (*workerpb.CaptureResponse, error) {
	// An adopted VM may run under an older VMM than this worker would start.
	info, err := vm.ReadSnapshotInfo(entry.Dir())
	if err != nil {
		return nil, err
	}
	reply, err := w.uploadFiles(ctx, entry, target, parent)
	if err != nil {
		return nil, err
	}
	reply.Compat = newCompat(info.Compat)
	return reply, nil
}

// uploadFiles is upload for an entry that need not have a machine's memory.
func (w *Worker) uploadFiles(ctx context.Context, entry *snapshot.Entry, target, parent *workerpb.SnapshotRef) (*workerpb.CaptureResponse, error) {
	var base *snapshot.Ref
	if parent != nil {
		base = new(storeRef(parent))
	}
	uploaded, err := w.cache.Upload(ctx, entry, storeRef(target).Keys, base, w.remote(target.GetId(), parent.GetId()))
	if err != nil {
		return nil, err
	}
	return &workerpb.CaptureResponse{
		Manifest: uploaded.Manifest, Packs: uploaded.Packs, UploadedBytes: uploaded.UploadedBytes, StoredBytes: uploaded.StoredBytes,
	}, nil
}

func newCompat(compat vm.Compat) *workerpb.Compat {
	return &workerpb.Compat{Key: compat.Key(), HostKernel: compat.HostKernel}
}

func storeRef(ref *workerpb.SnapshotRef) snapshot.Ref {
	r := snapshot.Ref{ID: ref.GetId(), Manifest: ref.GetManifest()}
	copy(r.Own[:], ref.GetOwnKey())
	copy(r.Platform[:], ref.GetPlatformKey())
	return r
}

func (w *Worker) remote(write, read string) snapshot.Remote {
	return snapshot.HTTPRemote(w.config.Bucket, signer{control: w.config.Control, write: write, read: read})
}

// signer asks the server for URLs: to write objects of one snapshot, and to read those of one.
type signer struct {
	control     workerpb.ControlServiceClient
	write, read string
}

func (s signer) SignNew(ctx context.Context, kind snapshot.Kind, count int) ([]snapshot.Signed, error) {
	reply, err := s.control.SignUpload(ctx, &workerpb.SignUploadRequest{SnapshotId: s.write, Kind: string(kind), Count: int32(count)})
	var signed []snapshot.Signed
	for _, object := range reply.GetObjects() {
		signed = append(signed, snapshot.Signed{Name: object.GetName(), URL: object.GetUrl()})
	}
	return signed, err
}

func (s signer) SignRead(ctx context.Context, names []string) ([]string, error) {
	reply, err := s.control.SignDownload(ctx, &workerpb.SignDownloadRequest{SnapshotId: s.read, Names: names})
	var urls []string
	for _, object := range reply.GetObjects() {
		urls = append(urls, object.GetUrl())
	}
	return urls, err
}
