package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"paddock/e2e/stack"
	"paddock/infra/postgres"
	"paddock/vm"
)

// canaryLogin is the canary as Basic authentication carries it.
func (lab *egressLab) canaryLogin() string {
	return base64.StdEncoding.EncodeToString([]byte("x-access-token:" + lab.canary))
}

// canarySearch looks for the canary, and for a witness that shows the search to be looking in the right place.
type canarySearch struct {
	lab               *egressLab
	witness           string
	leaked, witnessed bool
}

func (s *canarySearch) scan(data []byte) {
	s.witnessed = s.witnessed || bytes.Contains(data, []byte(s.witness))
	for _, form := range []string{s.lab.canary, s.lab.canaryLogin(), hex.EncodeToString([]byte(s.lab.canary))} {
		s.leaked = s.leaked || bytes.Contains(data, []byte(form))
	}
}

// scanFile passes over holes.
func (s *canarySearch) scanFile(t *testing.T, path string) {
	const step, overlap = 1 << 20, 256
	file := stack.Must(os.Open(path))(t)
	defer file.Close()
	buffer := make([]byte, step+overlap)
	for at := int64(0); ; at += step {
		var err error
		if at, err = file.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return
		}
		n, err := file.ReadAt(buffer, stack.Must(at, err)(t))
		if err != nil && !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		s.scan(buffer[:n])
	}
}

func (s *canarySearch) conclude(t *testing.T, where string) {
	t.Helper()
	if s.leaked {
		t.Errorf("the canary is in %s", where)
	}
	if !s.witnessed {
		t.Errorf("the search of %s did not find %q, which is there", where, s.witness)
	}
}

// plant has the guest make up a string, and keep it in its memory and on its disk.
func (g egressGuest) plant(t *testing.T) string {
	return g.run(t, "tee /dev/shm/planted /root/planted </proc/sys/kernel/random/uuid && sync")
}

// searchFiles needs the server to be down, so that the spool holds the guest's latest requests.
func (lab *egressLab) searchFiles(t *testing.T, planted, checkpoint string) {
	data := lab.cluster.WorkerData
	var record struct{ Machine string }
	if err := json.Unmarshal(stack.Must(os.ReadFile(filepath.Join(data, "sandboxes", lab.main.sandbox+".json")))(t), &record); err != nil {
		t.Fatal(err)
	}
	var snapshot string
	if err := lab.cluster.DB.QueryRow(t.Context(), "SELECT snapshot_id FROM checkpoints WHERE id = $1", checkpoint).Scan(&snapshot); err != nil {
		t.Fatal(err)
	}
	machine, cached := "volume/machines/vm-"+record.Machine+"/", "volume/*/*/"+snapshot+"*/files/"
	for pattern, witness := range map[string]string{
		machine + vm.MemoryFile: planted, machine + vm.DiskFile: planted,
		cached + vm.MemoryFile: planted, cached + vm.DiskFile: planted, cached + vm.StateFile: "virtio",
		"spool/*": "/tick/", "sandboxes/*.json": record.Machine,
	} {
		search := canarySearch{lab: lab, witness: witness}
		for _, path := range stack.Must(filepath.Glob(filepath.Join(data, pattern)))(t) {
			search.scanFile(t, path)
		}
		search.conclude(t, pattern)
	}
}

func (lab *egressLab) searchRecords(t *testing.T) {
	g, c := lab.main, lab.cluster
	get := func(path string) string { return string(g.Do(t, "GET", path, "").Body) }
	dump := filepath.Join(stack.Must(postgres.Find())(t).Bin, "pg_dump")
	metrics := stack.Tenant{URL: c.MetricsURL}
	for where, text := range map[string]struct{ all, witness string }{
		"the database":     {string(stack.Must(exec.Command(dump, c.DatabaseURL).Output())(t)), "/tick/"},
		"the server's log": {c.Server.Log(), "sealed"},
		"the worker's log": {c.Worker.Log(), "lease"},
		"the metrics":      {string(metrics.Do(t, "GET", "", "").Body), "paddock_"},
		"the egress log":   {string(stack.Must(json.Marshal(g.log(t)))(t)), "/echo/gzip"},
		"the secrets":      {get("/v1/secrets"), "git.origin.test"},
		"the audit log":    {get("/v1/audit"), "secret.put"},
		"the profile":      {get("/v1/egress-profiles/lab") + get("/v1/egress-profiles/lab/check?url=https://api.origin.test"), `"secrets":["token"]`},
		"the sandbox":      {get("/v1/sandboxes/"+g.sandbox) + g.run(t, "env"), "GH_TOKEN"},
	} {
		search := canarySearch{lab: lab, witness: text.witness}
		search.scan([]byte(text.all))
		search.conclude(t, where)
	}
}
