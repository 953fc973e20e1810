package console

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"time"

	"paddock/fleet"
	"paddock/fleet/access"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/members"
	"paddock/vm/guestpb"
	"paddock/web"
)

const filesOnPage = 200

func (s *server) fileRoutes() {
	s.team("GET /sandboxes/{sandbox}/files", members.Developer, s.showFiles)
	s.team("GET /sandboxes/{sandbox}/files/download", members.Developer, s.downloadFile)
	s.team("PUT /sandboxes/{sandbox}/files", members.Developer, s.uploadFile).streamed()
	s.team("POST /sandboxes/{sandbox}/files/folder", members.Developer, s.makeFolder).orShow(s.showFiles)
	s.team("POST /sandboxes/{sandbox}/files/delete", members.Developer, s.deleteFile).orShow(s.showFiles)
}

func (s *server) showFiles(v *visit) error {
	sb, view, err := s.openTab(v, web.TabFiles)
	if err != nil {
		return err
	}
	folder := web.Folder{Path: v.value("path"), Form: v.formNamed("folder")}
	if sb.State == fleet.Running { // asking one that sleeps could wake it
		page, err := askGuest(v, func(ctx context.Context) (*guestpb.ListResponse, error) { return s.listFolder(ctx, v, &folder) })
		if folder.Error, err = excuse(err); err != nil {
			return err
		}
		entries := page.GetEntries()
		folder.Entries = each(entries[:min(len(entries), filesOnPage)], func(e *guestpb.Entry) web.FileRow { return fileRow(folder.Path, e) })
		folder.Paging = v.paging(v.tabPath(web.TabFiles), page.GetNextCursor())
	}
	return v.page(web.FilesPage(view, folder))
}

// listFolder first makes the folder's path a whole one. With none, it is the default user's folder.
func (s *server) listFolder(ctx context.Context, v *visit, folder *web.Folder) (*guestpb.ListResponse, error) {
	if !path.IsAbs(folder.Path) {
		found, err := s.Access.Stat(ctx, v.target(), access.File{Path: cmp.Or(folder.Path, ".")})
		if err != nil {
			return nil, err
		}
		folder.Path = found.GetPath()
	}
	folder.Path = path.Join("/", folder.Path)
	return s.Access.List(ctx, v.target(), access.File{Path: folder.Path}, tenants.PageRequest{Cursor: v.pageRequest().Cursor, Limit: filesOnPage})
}

func fileRow(folder string, e *guestpb.Entry) web.FileRow {
	kind := cmp.Or(e.GetTargetType(), e.GetType())
	return web.FileRow{
		Name: e.GetName(), Path: path.Join(folder, e.GetName()), Target: e.GetSymlinkTarget(),
		Mode: fs.FileMode(e.GetMode()).Perm().String()[1:], Owner: e.GetOwner(), Size: e.GetSize(), Modified: time.Unix(0, e.GetModifiedUnixNanos()),
		Folder: kind == guestpb.FileType_FILE_TYPE_DIRECTORY, Regular: kind == guestpb.FileType_FILE_TYPE_FILE,
	}
}

func (s *server) downloadFile(v *visit) error {
	file, err := s.Access.Read(v.ctx, v.target(), access.File{Path: v.value("path")})
	if err != nil {
		return err
	}
	defer file.Close()
	v.download(path.Base(v.value("path")))
	v.w.Header().Set("Content-Length", strconv.FormatInt(file.Size, 10))
	_, err = io.Copy(transfer{v}, file)
	return err
}

func (s *server) uploadFile(v *visit) error {
	if _, err := s.Access.Write(v.ctx, v.target(), access.File{Path: v.value("path")}, 0, transfer{v}); err != nil {
		return err
	}
	v.w.WriteHeader(http.StatusNoContent)
	return nil
}

// transfer is a visit's two bodies. It gives up on a browser that stalls for longer than a guest may.
type transfer struct{ v *visit }

func (t transfer) Read(p []byte) (int, error) {
	controller := http.NewResponseController(t.v.w)
	_ = controller.SetReadDeadline(time.Now().Add(access.MaxStall))
	n, err := t.v.r.Body.Read(p)
	if err == io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		_ = controller.SetReadDeadline(time.Time{})
	} else if err != nil {
		err = fault.Invalidf("the upload was cut off").Because(err)
	}
	return n, err
}

func (t transfer) Write(p []byte) (int, error) {
	controller := http.NewResponseController(t.v.w)
	_ = controller.SetWriteDeadline(time.Now().Add(access.MaxStall))
	defer controller.SetWriteDeadline(time.Time{}) //nolint:errcheck // the write has told of a broken connection
	return t.v.w.Write(p)
}

func (v *visit) backToFolder(news string) error {
	return v.done(v.tabPath(web.TabFiles)+"?path="+url.QueryEscape(v.value("path")), news)
}

func (s *server) makeFolder(v *visit) error {
	if v.text("name") == "" {
		return fault.Invalidf("give the folder a name")
	}
	if _, err := s.Access.MakeDir(v.ctx, v.target(), access.File{Path: path.Join(v.value("path"), v.text("name"))}); err != nil {
		return err
	}
	return v.backToFolder("The folder is made.")
}

func (s *server) deleteFile(v *visit) error {
	if v.value("file") == "" {
		return fault.Invalidf("name the file to delete")
	}
	if err := s.Access.Remove(v.ctx, v.target(), access.File{Path: v.value("file")}, true); err != nil {
		return err
	}
	return v.backToFolder("It is deleted.")
}
