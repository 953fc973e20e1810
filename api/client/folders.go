package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"

	"paddock/api/wire"
)

// The limits on a folder that is downloaded, since the sandbox decides how much it sends.
const (
	DefaultMaxFolderBytes = 64 << 30
	MaxFolderEntries      = 1_000_000
)

// FolderOptions are the settings of a folder's copy.
type FolderOptions struct {
	// MaxBytes bounds the files of a download together. 0 is DefaultMaxFolderBytes.
	MaxBytes int64
	// OnSkip is told of each entry that is left out, and why.
	OnSkip func(name, reason string)
}

func (o FolderOptions) skip(name, reason string) {
	if o.OnSkip != nil {
		o.OnSkip(name, reason)
	}
}

// OpenArchive streams what a folder holds as a tar archive, whose names and links are
// the sandbox's choice. A transfer that is cut gives an error. The caller closes the result.
func (f Files) OpenArchive(ctx context.Context, path string) (io.ReadCloser, error) {
	r := f.request(http.MethodGet, path, "archive")
	r.header.Set("TE", "trailers")
	stream, err := f.client.openReply(ctx, r)
	if err != nil {
		return nil, err
	}
	return &archiveReader{reply: stream}, nil
}

// archiveEndBytes is the run of zeros that ends a tar archive.
const archiveEndBytes = 1024

var errArchiveCut = errors.New("the folder's archive ended early")

// archiveReader turns the end of a failed archive into its cause. A proxy may have dropped the trailer.
type archiveReader struct {
	*reply
	zeros int // the run at the end of what was read
}

func (a *archiveReader) Read(data []byte) (int, error) {
	n, err := a.reply.Read(data)
	for _, b := range data[max(0, n-archiveEndBytes):n] {
		if a.zeros++; b != 0 {
			a.zeros = 0
		}
	}
	if err == io.EOF { //nolint:errorlint // the EOF of a cut connection is wrapped
		var problem wire.Problem
		text, _ := base64.StdEncoding.DecodeString(a.response.Trailer.Get(wire.ProblemTrailer))
		if json.Unmarshal(text, &problem) == nil {
			err = &problem
		} else if a.zeros < archiveEndBytes {
			err = errArchiveCut
		}
	}
	return n, err
}

// WriteArchive unpacks a tar archive into a folder, which is made if need be. Files are
// replaced, and what else the folder holds stays. After an error, so does what has arrived.
func (f Files) WriteArchive(ctx context.Context, path string, archive io.Reader) (wire.File, error) {
	return f.upload(ctx, f.request(http.MethodPut, path, "archive"), archive)
}

// UploadFolder copies what a local folder holds into a folder of the sandbox, as WriteArchive does:
// files with their permissions and times, folders, and symbolic links, which are not followed.
func (f Files) UploadFolder(ctx context.Context, local, remote string, options FolderOptions) (wire.File, error) {
	root, err := os.OpenRoot(local)
	if err != nil {
		return wire.File{}, err
	}
	defer root.Close()
	// Measuring first also finds a folder that cannot be read before anything is sent.
	var total int64
	err = walk(ctx, root, ".", func(_ string, info fs.FileInfo) error {
		if info.Mode().IsRegular() {
			total += info.Size()
		}
		return nil
	})
	if err != nil {
		return wire.File{}, err
	}
	f.expect(total)
	source, sink := io.Pipe()
	defer source.Close()
	go func() { sink.CloseWithError(f.pack(ctx, root, sink, options)) }()
	return f.WriteArchive(ctx, remote, source)
}

// DownloadFolder copies what a folder of the sandbox holds into a local folder, which is made if its
// parent exists. Nothing is written outside it, or through a link. Each file appears whole, with its time
// and, within the umask, its permissions. A symbolic link that could lead out of the folder is left out.
func (f Files) DownloadFolder(ctx context.Context, remote, local string, options FolderOptions) error {
	archive, err := f.OpenArchive(ctx, remote)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := os.Mkdir(local, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	root, err := os.OpenRoot(local)
	if err != nil {
		return err
	}
	defer root.Close()
	options.MaxBytes = cmp.Or(options.MaxBytes, DefaultMaxFolderBytes)
	return (&unpacking{root: root, options: options, metered: f.metered}).all(archive)
}
