package snapshot

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The objects in testdata/v1 were written by format version 1, and must never be
// written again: a tenant's snapshot on top of one of the platform's.
var goldenRef = Ref{ID: "golden", Manifest: "manifest/000004", Keys: tenantKeys}

func goldenFiles() map[string][]byte {
	disk := make([]byte, 5*chunkSize+100)
	copy(disk, strings.Repeat("the platform's. ", chunkSize/8))
	copy(disk[4*chunkSize:], strings.Repeat("the tenant's. ", 4688))
	return map[string][]byte{"disk": disk, "empty": {}, "machine.json": []byte(`{"vcpus":1}`), "memory": make([]byte, mib)}
}

func goldenRemote(t tester) *memoryRemote {
	remote := newMemoryRemote()
	for name, data := range readFiles(t, filepath.Join("testdata", "v1")) {
		remote.objects[strings.ReplaceAll(name, "-", "/")] = data
	}
	remote.names = 100
	return remote
}

func TestVersion1AlwaysOpens(t *testing.T) {
	remote := goldenRemote(t)
	entry := fetch(t, openCache(t, t.TempDir()), &goldenRef, remote)
	requireFiles(t, entry, goldenFiles())
	if _, up := store(t, entry, tenantKeys, &goldenRef, remote); !slices.Equal(up.Packs, []string{"pack/000001", "pack/000003"}) {
		t.Errorf("its child cites %v", up.Packs)
	}
}

func TestEnvelopeAtSegmentBoundaries(t *testing.T) {
	buf := make([]byte, segmentSize+tagSize)
	for _, size := range []int{0, 1, segmentSize - 1, segmentSize, segmentSize + 1, 3 * segmentSize} {
		plain := noise(1, size)
		sealed, err := sealManifest(nil, Key{1}, bytes.NewReader(plain), size)
		check(t, err)
		var got bytes.Buffer
		check(t, unsealManifest(&got, Key{1}, bytes.NewReader(sealed), buf))
		if !bytes.Equal(got.Bytes(), plain) {
			t.Errorf("%d bytes came back changed", size)
		}
		for end := envelopeSize; end < len(sealed); end += len(buf) {
			if err := unsealManifest(&got, Key{1}, bytes.NewReader(sealed[:end]), buf); !errors.Is(err, ErrCorrupt) {
				t.Errorf("%d bytes cut at %d: %v", size, end, err)
			}
		}
	}
}

func TestParserRefusals(t *testing.T) {
	for says, spoil := range map[string]func(*header, []record){
		"":                     func(*header, []record) {},
		"own name":             func(h *header, _ []record) { h.name = "M" },
		"pack's name":          func(h *header, _ []record) { h.packs[0].name = "../p" },
		"pack's size":          func(h *header, _ []record) { h.packs[0].size = 1 << 24 },
		"count of files":       func(h *header, _ []record) { h.files = nil },
		"file's name":          func(h *header, _ []record) { h.files[0].Name = "../disk" },
		"files are out of":     func(h *header, _ []record) { h.files = append(h.files, fileTable{localFile: h.files[0].localFile}) },
		"file's size":          func(h *header, _ []record) { h.files[0].Size = -1 },
		"too many records":     func(h *header, _ []record) { h.files[0].count = 1 << 31 },
		"length does not fit":  func(h *header, _ []record) { h.files[0].count = 1 },
		"chunk 0 of disk is":   func(_ *header, r []record) { r[1].index = 0 },
		"chunk 2 of disk is":   func(_ *header, r []record) { r[1].index = 2 },
		"chunk 0 of disk lies": func(_ *header, r []record) { r[0].pack = 1 },
		"chunk 1 of disk lies": func(_ *header, r []record) { r[1].offset++ },
		"outside the packs":    func(_ *header, r []record) { r[0].length = nonceSize },
	} {
		h := header{name: "m", packs: []pack{{name: "p", size: 200}}, files: []fileTable{{localFile: localFile{"disk", 2 * chunkSize}, count: 2}}}
		records := []record{{location: location{length: 100}}, {index: 1, location: location{offset: 100, length: 100}}}
		spoil(&h, records)
		_, err := parseAndCheck(records[1].append(records[0].append(h.encode())))
		if says == "" {
			check(t, err)
		} else if !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func parseAndCheck(data []byte) (*manifest, error) {
	m, err := parseManifest(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	return m, m.checkRecords()
}

func FuzzManifest(f *testing.F) {
	sealed, err := os.ReadFile("testdata/v1/manifest-000004")
	check(f, err)
	var plain bytes.Buffer
	check(f, unsealManifest(&plain, goldenRef.Own, bytes.NewReader(sealed), make([]byte, segmentSize+tagSize)))
	f.Add(plain.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseAndCheck(data)
		if err != nil {
			if !errors.Is(err, ErrCorrupt) {
				t.Fatal(err)
			}
			return
		}
		again := m.encode()
		check(t, m.records.each(func(_ uint32, r record) error {
			again = r.append(again)
			return nil
		}))
		if !bytes.Equal(again, data) {
			t.Fatalf("%x encodes again as %x", data, again)
		}
		for _, file := range m.files {
			if !filepath.IsLocal(file.Name) || filepath.Base(file.Name) != file.Name {
				t.Fatalf("accepted the file name %q", file.Name)
			}
		}
	})
}
