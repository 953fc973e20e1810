package envd

import (
	"cmp"
	"compress/gzip"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"google.golang.org/protobuf/proto"

	"paddock/fleet/access"
	"paddock/tenants/fault"
)

const (
	metadataHeader = "X-Metadata-"
	maxUploadParts = 10_000
	maxFieldBytes  = 64 << 10 // of a part that is no file
	maxReplyBytes  = 16 << 20
)

type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload writes each file whole or not at all. A failure leaves the files before it.
func (f *front) upload(e *exchange, file access.File) error {
	attributes, err := attributesOf(e.request.Header)
	if err != nil {
		return err
	}
	body, err := decompress(e.request)
	if err != nil {
		return err
	}
	files, size := []written{}, 0
	write := func(path string, contents io.Reader) error {
		if path == "" {
			return fault.Invalidf("give the file's path in the parameter path, or in a form as its filename")
		}
		made, err := f.Access.WriteWith(e.request.Context(), e.target, fileAt(path, file.User), 0, attributes, blamed{contents})
		if size += proto.Size(made); size > maxReplyBytes {
			return fault.New(fault.TooLarge, "too_large", "the paths and metadata of one upload can be at most %d MiB", maxReplyBytes>>20)
		}
		files = append(files, written{made.GetName(), made.GetPath(), "file", metadataOf(made)})
		return err
	}
	switch kind, parameters, _ := mime.ParseMediaType(e.request.Header.Get("Content-Type")); kind {
	case bytesType:
		err = write(file.Path, body)
	case "multipart/form-data":
		err = eachFile(multipart.NewReader(body, parameters["boundary"]), file.Path, write)
	default:
		err = fault.Invalidf("an upload is multipart/form-data or %s", bytesType)
	}
	if err == nil {
		e.writeJSON(http.StatusOK, files)
	}
	return err
}

func decompress(r *http.Request) (io.Reader, error) {
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, badUpload(err)
		}
		return body, nil
	default:
		return nil, fault.Invalidf("an upload's Content-Encoding can be gzip, not %.32q", encoding)
	}
}

// eachFile writes the parts named "file". With a path, there can be only one.
func eachFile(form *multipart.Reader, path string, write func(string, io.Reader) error) error {
	files := 0
	for parts := 1; ; parts++ {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && files == 0:
			return fault.Invalidf(`the form has no part named "file"`)
		case err == io.EOF:
			return nil
		case err != nil:
			return badUpload(err)
		case parts > maxUploadParts:
			return fault.New(fault.TooLarge, "too_large", "one upload can have at most %d parts", maxUploadParts)
		case part.FormName() != "file":
			if n, _ := io.CopyN(io.Discard, part, maxFieldBytes+1); n > maxFieldBytes {
				return fault.Invalidf(`a file goes in a part named "file", not %.64q`, part.FormName())
			}
			continue
		case path != "" && files > 0:
			return fault.Invalidf("an upload with the parameter path takes one file; without it, each part's filename is its path")
		}
		files++
		if err := write(cmp.Or(path, fileName(part)), part); err != nil {
			return err
		}
	}
}

// formEscapes undoes what browsers and httpx do to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

// fileName is Part.FileName with its folders.
func fileName(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	return formEscapes.Replace(parameters["filename"])
}

func attributesOf(header http.Header) (map[string]string, error) {
	attributes := map[string]string{}
	for name, values := range header {
		key, ok := strings.CutPrefix(name, metadataHeader)
		if !ok {
			continue
		}
		if key == "" || strings.ContainsFunc(values[0], func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, fault.Invalidf("the metadata %.64q needs a name, and a value in printable ASCII", name)
		}
		attributes[metadataPrefix+strings.ToLower(key)] = values[0]
	}
	return attributes, nil
}
