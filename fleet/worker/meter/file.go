package meter

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

const fileVersion = 1

// reading is a run's counters at one time.
type reading struct {
	Sandbox       string    `json:"sandbox"`
	ID            string    `json:"id"`
	Seq           int64     `json:"seq"`
	Paused        bool      `json:"paused,omitzero"`
	ElapsedMillis int64     `json:"elapsed_ms"`
	CPUUsedMillis int64     `json:"cpu_used_ms"`
	EgressBytes   int64     `json:"egress_bytes"`
	At            time.Time `json:"at"`
}

type file struct {
	Version int       `json:"version"`
	Runs    []reading `json:"runs"`
}

// load finds nothing in a file that is damaged: usage must not keep a worker from starting.
func load(path string) ([]reading, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && !json.Valid(data)) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var f file
	if json.Unmarshal(data, &f) != nil || f.Version != fileVersion {
		return nil, fmt.Errorf("%s is not in format %d; it may be from a newer release", path, fileVersion)
	}
	return f.Runs, nil
}

func store(path string, runs []reading) error {
	temp, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(temp).Encode(file{fileVersion, runs}), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
