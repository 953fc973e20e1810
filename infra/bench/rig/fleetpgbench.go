package rig

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"paddock/infra/postgres"
)

// The scale and the clients of the baseline.
const (
	PgbenchScale   = 10
	PgbenchClients = 8
)

// Pgbench is PostgreSQL's own benchmark, in a database that has its tables.
type Pgbench struct{ path, url string }

// FindPgbench returns the path of the one that came with the server.
func FindPgbench() (string, error) {
	install, err := postgres.Find()
	if err != nil {
		return "", err
	}
	return exec.LookPath(filepath.Join(install.Bin, "pgbench"))
}

// NewPgbench adds its tables to a database.
func NewPgbench(ctx context.Context, url string) (p Pgbench, err error) {
	p.url = url
	if p.path, err = FindPgbench(); err == nil {
		_, err = p.run(ctx, "--initialize", "--quiet", "--scale", strconv.Itoa(PgbenchScale))
	}
	return p, err
}

var pgbenchRate = regexp.MustCompile(`(?m)^tps = ([0-9.]+) \(without initial connection time\)$`)

// Rate runs the default script for whole seconds, and returns the transactions a second.
func (p Pgbench) Rate(ctx context.Context, d time.Duration) (float64, error) {
	output, err := p.run(ctx, "--client", strconv.Itoa(PgbenchClients), "--time", strconv.Itoa(int(d.Seconds())))
	if err != nil {
		return 0, err
	}
	found := pgbenchRate.FindSubmatch(output)
	if found == nil {
		return 0, fmt.Errorf("pgbench gave no rate: %s", output)
	}
	return strconv.ParseFloat(string(found[1]), 64)
}

func (p Pgbench) run(ctx context.Context, args ...string) ([]byte, error) {
	output, err := exec.CommandContext(ctx, p.path, append(args, p.url)...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("pgbench: %w: %s", err, output)
	}
	return output, nil
}
