package server_test

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"

	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// archiveOf gives each regular file its own name as its contents.
func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, header := range headers {
		if header.Typeflag == 0 {
			header.Size = int64(len(header.Name))
		}
		must(t, writer.WriteHeader(&header))
		_, err := io.WriteString(writer, header.Name[:header.Size])
		must(t, err)
	}
	must(t, writer.Close())
	return archive.Bytes()
}

func (f fixture) unpack(folder guestclient.File, owner string, archive []byte) error {
	_, err := f.WriteArchive(f.Ctx, folder, owner, bytes.NewReader(archive))
	return err
}

func (f fixture) pack(path string) ([]byte, error) {
	archive, err := f.ReadArchive(f.Ctx, guestclient.File{Path: path})
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	return io.ReadAll(archive)
}

func TestAFolderSurvivesAnArchive(t *testing.T) {
	f := start(t)
	f.Shell(`mkdir -p a/empty a/locked a/many && cd a && seq 200000 >big && echo x >'odd é name' && echo y >locked/file && ln -s ../nowhere link &&
		mkfifo fifo && (cd many && touch $(seq 300)) && chmod 750 big && chmod 500 locked && touch -d 2001-02-03 big`)
	archive, err := f.pack("a")
	f.Must(err)
	f.Must(f.unpack(guestclient.File{Path: "deep/b"}, "", archive))
	const describe = ` && find . ! -type p -printf '%p %y %m %u %l\n' | sort && cksum big locked/file && date -r big +%s`
	f.Equal(f.Shell("cd deep/b"+describe), f.Shell("cd a"+describe))

	archive, err = f.pack("a/odd é name")
	f.Must(err)
	f.Must(f.unpack(guestclient.File{Path: "c"}, "", archive))
	f.Equal(f.Get("c/odd é name"), "x\n")
}

func TestUnpackReplacesFilesAndSetsOwners(t *testing.T) {
	f := start(t)
	f.Shell("mkdir -m 711 to && echo kept >outside && ln -s ../outside to/a")
	archive := archiveOf(t, tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: 0o777}, tar.Header{Name: "a", Mode: 0o640, Uid: 7, Gid: 8},
		tar.Header{Name: "sub/b", Typeflag: tar.TypeLink, Linkname: "a"})
	for owner, want := range map[string]string{"": "0:0", "user": "61234:61234", guestpb.ArchiveOwners: "7:8"} {
		f.Must(f.unpack(guestclient.File{Path: "to", User: "root"}, owner, archive))
		f.Equal(f.Shell("stat -c '%u:%g %a %h' to/a; stat -c %a to; cat outside"), want+" 640 2\n711\nkept")
	}
}

func TestArchiveRefusals(t *testing.T) {
	f := start(t)
	to := guestclient.File{Path: "to"}
	whole := archiveOf(t, tar.Header{Name: "cut-short", Mode: 0o644})
	for _, archive := range [][]byte{
		archiveOf(t, tar.Header{Name: "../up"}),
		archiveOf(t, tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "../up"}),
		archiveOf(t, tar.Header{Name: "device", Typeflag: tar.TypeChar}),
		whole[:515],
		[]byte(strings.Repeat("not tar ", 100)),
	} {
		f.Refused(f.unpack(to, "", archive), invalid)
	}
	f.Equal(f.Shell("find . ! -type d"), "")
	f.Refused(f.unpack(to, "nobody-at-all", whole), guestpb.Cause_CAUSE_UNKNOWN_USER)
	f.Refused(f.unpack(to, "root", whole), guestpb.Cause_CAUSE_PERMISSION_DENIED)
	_, err := f.pack("missing")
	f.Refused(err, guestpb.Cause_CAUSE_NO_SUCH_FILE)

	// The archive has begun by the time that its second file is refused, in whichever order they come.
	f.Shell("mkdir part && head -c 1M /dev/zero | tee part/a >part/b && chmod 0 part/$(ls -U part | tail -1)")
	begun, err := f.pack("part")
	f.Refused(err, guestpb.Cause_CAUSE_PERMISSION_DENIED)
	if len(begun) == 0 {
		t.Error("the failure came before the archive")
	}
}
