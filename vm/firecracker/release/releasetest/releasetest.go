// Package releasetest makes stand-ins for Firecracker's release, so that the
// code that finds, checks and downloads it can be tested with neither the
// binaries nor a network.
package releasetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

// The names that the real release uses, spelled out so that a slip in the
// installer's own does not go unseen.
const (
	ArchiveName      = "firecracker-v1.16.1-x86_64.tgz"
	FirecrackerEntry = "release-v1.16.1-x86_64/firecracker-v1.16.1-x86_64"
	JailerEntry      = "release-v1.16.1-x86_64/jailer-v1.16.1-x86_64"
)

// Program returns a static x86-64 executable that prints output and exits.
func Program(output string) []byte {
	const (
		loadAddress = 0x400000
		headerBytes = 64
		segmentSize = 56
	)
	code := []byte{0xba} // mov edx, len(output)
	code = binary.LittleEndian.AppendUint32(code, uint32(len(output)))
	code = append(code,
		0xb8, 1, 0, 0, 0, // mov eax, SYS_write
		0xbf, 1, 0, 0, 0, // mov edi, stdout
		0x48, 0x8d, 0x35, 11, 0, 0, 0, // lea rsi, the bytes after this code
		0x0f, 0x05, // syscall
		0xb8, 60, 0, 0, 0, // mov eax, SYS_exit
		0x31, 0xff, // xor edi, edi
		0x0f, 0x05, // syscall
	)
	size := uint64(headerBytes + segmentSize + len(code) + len(output))
	headers := struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
			Entry: loadAddress + headerBytes + segmentSize,
			Phoff: headerBytes, Ehsize: headerBytes, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X),
			Vaddr: loadAddress, Filesz: size, Memsz: size, Align: 0x1000,
		},
	}
	image, _ := binary.Append(nil, binary.LittleEndian, headers) // fails only for a type of no fixed size
	return append(append(image, code...), output...)
}

// Binaries fills dir with a firecracker and a jailer that claim a version, and returns dir.
func Binaries(t testing.TB, dir, version string) string {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "firecracker"), Program("Firecracker v"+version+"\n"), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "jailer"), Program("Jailer v"+version+"\n"), 0o755))
	return dir
}

// Entry is a file in an archive, or with Link a symbolic link.
type Entry struct {
	Name, Link string
	Content    []byte
}

// Entries is the content of a sound archive.
func Entries() []Entry {
	return []Entry{
		{Name: "release-v1.16.1-x86_64/LICENSE", Content: []byte("terms")},
		{Name: FirecrackerEntry + ".debug", Content: []byte("symbols")},
		{Name: FirecrackerEntry, Content: Program("Firecracker v1.16.1\n")},
		{Name: JailerEntry, Content: Program("Jailer v1.16.1\n")},
	}
}

// Archive packs entries as the release is packed.
func Archive(t testing.TB, entries []Entry) []byte {
	t.Helper()
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	writer := tar.NewWriter(zipper)
	for _, entry := range entries {
		header := &tar.Header{Name: entry.Name, Mode: 0o755, Size: int64(len(entry.Content))}
		if entry.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Link
		}
		must(t, writer.WriteHeader(header))
		_, err := writer.Write(entry.Content)
		must(t, err)
	}
	must(t, writer.Close())
	must(t, zipper.Close())
	return packed.Bytes()
}

// Checksum is the checksum file that would be published with archive.
func Checksum(archive []byte) string {
	return fmt.Sprintf("%x  %s\n", sha256.Sum256(archive), ArchiveName)
}

// Send answers a request with body.
func Send(body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }
}

// Serve publishes a checksum file and an archive on loopback, and returns their base URL.
func Serve(t testing.TB, checksum string, archive http.HandlerFunc) string {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("GET /"+ArchiveName, archive)
	mux.Handle("GET /"+ArchiveName+".sha256.txt", Send([]byte(checksum)))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
