package worker

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"paddock/tenants/fault"
	"paddock/vm/guestpb"
)

const recordVersion = 1

// record is what a worker must remember of a sandbox across its own restart.
type record struct {
	Version int       `json:"version"`
	Seq     int64     `json:"seq"` // of the last call that was carried out
	Updated time.Time `json:"updated"`

	Machine       string `json:"machine,omitzero"`
	StartedSeq    int64  `json:"started_seq,omitzero"`
	FromPool      bool   `json:"from_pool,omitzero"`
	Paused        bool   `json:"paused,omitzero"`
	PausedForDisk bool   `json:"paused_for_disk,omitzero"`
	// Unprepared marks a VM that has yet to get its identity.
	Unprepared bool              `json:"unprepared,omitzero"`
	Env        map[string]string `json:"env,omitzero"`
	User       string            `json:"user,omitzero"`
	Workdir    string            `json:"workdir,omitzero"`

	// Gone says why the VM ended by itself.
	Gone *fault.Error `json:"gone,omitzero"`
	// StartFailure is the answer to a Start with this Seq. A repeat must get it
	// too, or it could succeed after the first has been recorded as failed.
	StartFailure *fault.Error `json:"start_failure,omitzero"`
}

// defaults returns the template's user and folder, or nil if it names neither.
func (r record) defaults() *guestpb.Defaults {
	if r.User+r.Workdir == "" {
		return nil
	}
	return &guestpb.Defaults{User: r.User, Cwd: r.Workdir}
}

// recordStore is a folder with a file for each sandbox. A write is atomic but
// not synced: whatever loses the page cache ends the VMs too.
type recordStore string

const recordSuffix = ".json"

func (s recordStore) path(sandbox string) string {
	return filepath.Join(string(s), sandbox+recordSuffix)
}

func (s recordStore) write(sandbox string, r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	temp := s.path(sandbox) + ".new"
	if err := os.WriteFile(temp, data, 0o600); err != nil {
		return err
	}
	return os.Rename(temp, s.path(sandbox))
}

func (s recordStore) remove(sandbox string) error { return os.RemoveAll(s.path(sandbox)) }

// readAll returns every record, and removes what a crash or a power cut left half written.
func (s recordStore) readAll() (map[string]record, error) {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(s))
	if err != nil {
		return nil, err
	}
	records := map[string]record{}
	for _, entry := range entries {
		path := filepath.Join(string(s), entry.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var r record
		sandbox, complete := strings.CutSuffix(entry.Name(), recordSuffix)
		switch {
		case !complete || !json.Valid(data):
			err = os.Remove(path)
		case json.Unmarshal(data, &r) != nil || r.Version != recordVersion:
			err = fmt.Errorf("%s is not in format %d; it may be from a newer release", path, recordVersion)
		default:
			records[sandbox] = r
		}
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}
