package envd

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

const formType = "multipart/form-data; boundary=B"

// form takes pairs of a file's name and its contents.
func form(files ...string) (body string) {
	for i := 0; i < len(files); i += 2 {
		body += "--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"" + files[i] + "\"\r\n\r\n" + files[i+1] + "\r\n"
	}
	return body + "--B--\r\n"
}

func gzipped(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	must(io.WriteString(writer, text))
	writer.Close()
	return packed.String()
}

func (r *rig) upload(query, kind, body string, headers ...string) result {
	r.T.Helper()
	return r.send(http.MethodPost, filesPath+query, body, append([]string{"Content-Type", kind}, headers...)...)
}

func (r *rig) onPath(method, path string) result {
	r.T.Helper()
	return r.call(filesystemService+method, fmt.Sprintf(`{"path": %q}`, path))
}

func TestUploads(t *testing.T) {
	r := newRig(t)
	made := r.upload("", formType, form("deep/er/a.txt", "one", r.Home+"/say %22é%22", ""))
	r.Equal(made.body, `[{"name":"a.txt","path":"~/deep/er/a.txt","type":"file"},{"name":"say \"é\"","path":"~/say \"é\"","type":"file"}]`+"\n")
	r.Equal(r.Get("deep/er/a.txt"), "one")
	r.upload("?path=named", formType, gzipped(form("ignored", "two")), "Content-Encoding", "gzip").is(http.StatusOK, `"~/named"`)
	r.Equal(r.Get("named"), "two")

	// The user owns what is made, and needs no permission.
	r.upload("?path=roots/a&username=root", bytesType, "x").is(http.StatusOK)
	r.upload("?path=roots/b", bytesType, gzipped("three"), "Content-Encoding", "gzip").is(http.StatusOK)
	r.Equal(r.Shell("stat -c %u roots/a roots/b; cat roots/b"), "0\n61234\nthree")

	r.upload("?path=m", bytesType, "x", "X-Metadata-Made-By", "a=b c").is(http.StatusOK, `"metadata":{"made-by":"a=b c"}`)
	r.onPath("Stat", "m").is(http.StatusOK, `"metadata":{"made-by":"a=b c"}`)
	r.upload("?path=m", bytesType, "y").is(http.StatusOK)
	if body := r.onPath("Stat", "m").body; strings.Contains(body, "metadata") {
		t.Errorf("an overwritten file kept its metadata: %s", body)
	}
}

func TestABadUploadLeavesTheOldFile(t *testing.T) {
	r := newRig(t)
	r.Put("a", "old")
	const bad = http.StatusBadRequest
	whole, packed := form("a", "new"), gzipped("new")
	r.upload("", formType, whole[:len(whole)-9]).is(bad, "cut off")
	r.upload("?path=a", bytesType, packed[:len(packed)-4], "Content-Encoding", "gzip").is(bad, "cut off")
	r.upload("?path=a", bytesType, "new", "Content-Encoding", "gzip").is(bad, "malformed")
	r.upload("?path=a", bytesType, "new", "Content-Encoding", "br").is(bad, "gzip")
	r.upload("?path=a", "text/plain", "new").is(bad, "multipart")
	r.upload("?path=a", formType, strings.Replace(whole, `"file"`, `"other"`, 1)).is(bad, "no part named")
	r.upload("", bytesType, "new").is(bad, "path")
	r.upload("?path=a;b", bytesType, "new").is(bad, "percent-encode")
	r.upload("?path=a", bytesType, "new", "X-Metadata-Key", "é").is(bad, "ASCII")
	r.upload("?path=a", bytesType, "new", "X-Metadata-Key", strings.Repeat("x", 5000)).is(bad, "4096")
	r.upload("?path=a&username=nobody", bytesType, "new").is(http.StatusUnauthorized, "nobody")
	r.upload("?path=.", bytesType, strings.Repeat("x", 32<<20)).is(bad, `"code":400`)
	r.Equal(r.Shell("ls -A; cat a"), "a\nold")
	r.upload("?path=b", formType, form("x", "1", "y", "2")).is(bad, "one file")
}

func TestDownloads(t *testing.T) {
	r := newRig(t)
	r.Put("page.html", "0123456789")
	const page = filesPath + "?path=page.html"
	shown := func(reply result) string {
		return reply.header.Get("Content-Type") + "|" + reply.header.Get("Content-Disposition") + "|" + reply.header.Get("Content-Security-Policy")[:8]
	}
	r.Equal(shown(r.send(http.MethodGet, page, "").is(http.StatusOK, "0123456789")), bytesType+"|attachment; filename=page.html|sandbox;")
	r.Equal(shown(r.send(http.MethodGet, page, "", "Host", r.host(Port))), "text/html; charset=utf-8|inline; filename=page.html|sandbox;")
	r.Equal(r.send(http.MethodHead, page, "").header.Get("Content-Length"), "10")
	packed := r.send(http.MethodGet, page, "", "Accept-Encoding", "gzip")
	r.Equal(packed.header.Get("Content-Encoding")+string(must(io.ReadAll(must(gzip.NewReader(strings.NewReader(packed.body)))))), "gzip0123456789")

	for asked, want := range map[string]string{
		"2-4": "206 bytes 2-4/10 234", "7-": "206 bytes 7-9/10 789", "-2": "206 bytes 8-9/10 89", "8-99": "206 bytes 8-9/10 89",
		"-99": "206 bytes 0-9/10 0123456789", "4-2": "200  0123456789", "1-2,4-5": "200  0123456789", "-0": "200  0123456789",
	} {
		reply := r.send(http.MethodGet, page, "", "Range", "bytes="+asked)
		r.Equal(fmt.Sprint(reply.status, " ", reply.header.Get("Content-Range"), " ", reply.body), want)
	}
	r.send(http.MethodGet, page, "", "Range", "bytes=10-").is(http.StatusRequestedRangeNotSatisfiable)
	r.send(http.MethodGet, filesPath+"?path=missing", "").is(http.StatusNotFound, `"code":404`)
	r.send(http.MethodGet, filesPath+"?path=.", "").is(http.StatusBadRequest)
	r.send(http.MethodDelete, page, "").is(http.StatusMethodNotAllowed)

	for _, encoding := range []string{"identity", "gzip"} {
		r.Shell("head -c 48M /dev/urandom >big")
		reply := r.open(http.MethodGet, filesPath+"?path=big", nil, "Accept-Encoding", encoding)
		r.Shell(": >big")
		if n, err := io.Copy(io.Discard, reply.Body); err == nil {
			t.Errorf("%d bytes of a file that shrank passed for the whole, as %s", n, encoding)
		}
		reply.Body.Close()
	}
}

func TestFileCalls(t *testing.T) {
	r := newRig(t)
	r.onPath("MakeDir", "d/sub").is(http.StatusOK, `"type":"FILE_TYPE_DIRECTORY","path":"~/d/sub"`, `"mode":493,"permissions":"drwxr-xr-x"`)
	r.onPath("MakeDir", "d/sub").is(http.StatusConflict, "already_exists")
	r.Shell("cd d; echo hi >sub/f; touch -d @1000000000 sub/f; touch z; ln -s sub folder; ln -s folder/f link; ln -s nowhere lost")
	r.onPath("MakeDir", "d/z").is(http.StatusBadRequest, "not a directory")
	r.Equal(r.onPath("Stat", "d/sub/f").body, `{"entry":{"name":"f","type":"FILE_TYPE_FILE","path":"~/d/sub/f","size":"3","mode":420,`+
		`"permissions":"-rw-r--r--","owner":"user","group":"user","modifiedTime":"2001-09-09T01:46:40Z"}}`)
	r.onPath("Stat", "d/link").is(http.StatusOK, "FILE_TYPE_FILE", `"mode":420`, `"isSymlink":true,"symlinkTarget":"~/d/sub/f"`)
	r.onPath("Stat", "d/z/below").is(http.StatusNotFound, "not_found")

	list := func(path string, depth int) (paths []string) {
		var reply struct{ Entries []struct{ Path string } }
		r.Must(json.Unmarshal([]byte(r.call(filesystemService+"ListDir", fmt.Sprintf(`{"path": %q, "depth": %d}`, path, depth)).is(http.StatusOK).body), &reply))
		for _, entry := range reply.Entries {
			paths = append(paths, entry.Path)
		}
		return paths
	}
	r.Equal(fmt.Sprint(list("", 0)), "[~/d]")
	r.Equal(fmt.Sprint(list("d", 5)), "[~/d/folder ~/d/link ~/d/lost ~/d/sub ~/d/sub/f ~/d/z]")
	r.Equal(fmt.Sprint(list("d/folder", 1)), "[~/d/folder/f]")
	r.Shell("cd d/sub; touch $(seq 2500)")
	r.Equal(fmt.Sprint(len(list("d", 2))), "2506")
	r.onPath("ListDir", "d/z").is(http.StatusBadRequest)
	r.onPath("ListDir", "missing").is(http.StatusNotFound)

	r.call(filesystemService+"Move", `{"source": "d", "destination": "new/place"}`).is(http.StatusOK, `"path":"~/new/place"`)
	r.call(filesystemService+"Move", `{"source": "d", "destination": "e"}`).is(http.StatusNotFound)
	r.onPath("Remove", "").is(http.StatusBadRequest)
	r.onPath("Remove", "new").is(http.StatusOK)
	r.onPath("Remove", "new").is(http.StatusOK)
	r.Equal(r.Shell("ls -A"), "")
}

func TestBothKindsOfWatch(t *testing.T) {
	r := newRig(t)
	r.Shell("mkdir -p w/sub; touch file")
	const request = `{"path": "w", "recursive": true, "includeEntry": true, "allowNetworkMounts": true}`
	watch := r.stream(filesystemService+"WatchDir", request)
	first, _ := watch.next()
	r.Equal(first, `{"start":{}}`)
	watcher := r.call(filesystemService+"CreateWatcher", request).is(http.StatusOK, "watcherId").body

	r.upload("?path=w/sub/a", bytesType, "x").is(http.StatusOK)
	const written = `{"name":"sub/a","type":"EVENT_TYPE_WRITE","entry":{"name":"a","type":"FILE_TYPE_FILE"`
	watch.until(`{"filesystem":` + written)
	r.Eventually("the watcher has it", func() bool {
		return strings.Contains(r.call(filesystemService+"GetWatcherEvents", watcher).is(http.StatusOK).body, written)
	})
	r.Equal(r.call(filesystemService+"GetWatcherEvents", watcher).body, "{}")
	r.call(filesystemService+"RemoveWatcher", watcher).is(http.StatusOK)
	r.call(filesystemService+"GetWatcherEvents", watcher).is(http.StatusNotFound, "not_found")
	r.Shell("rm w/sub/a")
	watch.until(`{"name":"sub/a","type":"EVENT_TYPE_REMOVE"}`)

	r.stream(filesystemService+"WatchDir", `{"path": "missing"}`).until("not_found")
	r.onPath("CreateWatcher", "file").is(http.StatusBadRequest, "invalid_argument")
}

func TestAnUploadLooksLikeAWriteInPlace(t *testing.T) {
	r := newRig(t)
	watch := r.stream(filesystemService+"WatchDir", `{"path": "."}`)
	watch.until("start")
	r.upload("?path=a", bytesType, "new").is(http.StatusOK)
	r.upload("?path=a", bytesType, "again").is(http.StatusOK)
	r.onPath("Remove", "a").is(http.StatusOK)
	for _, kind := range []string{"CREATE", "CHMOD", "WRITE", "WRITE", "REMOVE"} {
		message, _ := watch.next()
		r.Equal(message, `{"filesystem":{"name":"a","type":"EVENT_TYPE_`+kind+`"}}`)
	}
}

func FuzzParseRange(f *testing.F) {
	for _, seed := range []string{"bytes=0-0", "bytes=-1", "bytes=999999999999999999-", "bytes=9-1", "bytes=-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		part, partial := parseRange(http.Header{"Range": {text}})
		if part.last < max(0, part.from) || (!partial && part.from != 0) {
			t.Errorf("%q gives %+v, %v", text, part, partial)
		}
	})
}
