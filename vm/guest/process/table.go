// Package process starts commands for the host, and keeps their output and exit
// for a while. A program that uses it must start no child in another way,
// because it reaps them all, as PID 1 must.
package process

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"paddock/vm/guest/account"
	"paddock/vm/guest/output"
	"paddock/vm/guest/workload"
	"paddock/vm/guestpb"
)

// Limits on what the table holds.
const (
	MaxRunning = 256
	// MaxFinished processes are remembered, and the newest of them keep
	// MaxFinishedOutputBytes of output. One that has a reader is not forgotten.
	MaxFinished            = 256
	MaxFinishedOutputBytes = 8 << 20

	// A process keeps its last MaxOutputBytes, or only minOutputBytes while all
	// together hold more than totalOutputBytes.
	MaxOutputBytes   = 1 << 20
	minOutputBytes   = 64 << 10
	totalOutputBytes = 16 << 20
)

// Table is the running and recently finished processes. It is safe for concurrent use.
type Table struct {
	workload *workload.Workload
	accounts *account.Source
	devNull  int
	outputs  *output.Budget
	inputs   inputBudget

	starting sync.Mutex // makes each id start once, without holding up other calls

	mu       sync.Mutex
	env      map[string]string
	byID     map[string]*Process
	started  uint64
	finished []*Process // oldest first
	lastExit time.Time
}

// NewTable returns an empty table, and starts reaping.
func NewTable(load *workload.Workload, accounts *account.Source) (*Table, error) {
	devNull, err := unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/null: %w", err)
	}
	theReaper()
	return &Table{
		workload: load,
		accounts: accounts,
		devNull:  devNull,
		outputs:  &output.Budget{Chunk: readBytes, Floor: minOutputBytes, Ceiling: MaxOutputBytes, Total: totalOutputBytes},
		inputs:   inputBudget{semaphore.NewWeighted(maxPendingInputBytes)},
		byID:     map[string]*Process{},
	}, nil
}

// SetEnv replaces the variables that every later process starts with. They must
// have passed ValidateEnv.
func (t *Table) SetEnv(env map[string]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.env = env
}

// SetDefaults sets the user and folder of later processes, and of the file calls
// that share the table's accounts.
func (t *Table) SetDefaults(defaults *guestpb.Defaults) { t.accounts.SetDefaults(defaults) }

// Empty reports whether nothing that the table started is still there.
func (t *Table) Empty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byID) == len(t.finished) && !slices.ContainsFunc(t.finished, func(p *Process) bool { return p.tree.Alive() })
}

// Start starts a process, or returns the one that has the request's id.
func (t *Table) Start(req *guestpb.StartRequest) (*Process, error) {
	p, reader, err := t.start(req)
	if err != nil {
		return nil, err
	}
	reader.Close()
	return p, nil
}

// Run is Start with a reader that is at offset 0 before there is any output.
// The caller closes the reader.
func (t *Table) Run(req *guestpb.StartRequest) (*Process, *output.Reader, error) {
	p, reader, err := t.start(req)
	if err == nil {
		p.endGrace()
	}
	return p, reader, err
}

func (t *Table) start(req *guestpb.StartRequest) (*Process, *output.Reader, error) {
	if err := validate(req); err != nil {
		return nil, nil, err
	}
	t.starting.Lock()
	defer t.starting.Unlock()

	t.mu.Lock()
	existing, env := t.byID[req.GetId()], t.env
	running, known := len(t.byID)-len(t.finished), len(t.byID)
	t.mu.Unlock()
	switch {
	case existing != nil:
		reader, _ := existing.log.NewReader(0)
		return existing, reader, nil
	case running >= MaxRunning:
		return nil, nil, guestpb.Errorf(guestpb.Cause_CAUSE_TOO_MANY_PROCESSES,
			"the sandbox is already running %d commands", MaxRunning)
	case known >= MaxRunning+MaxFinished && !t.makeRoom():
		return nil, nil, guestpb.Errorf(guestpb.Cause_CAUSE_TOO_MANY_PROCESSES,
			"too many finished commands are waiting for their output to be read")
	}
	user, _, err := t.accounts.Lookup(req.GetUser())
	if err != nil {
		return nil, nil, err
	}
	cmd, err := newCommand(req, user, env)
	if err != nil {
		return nil, nil, err
	}
	return t.launch(req, cmd)
}

func (t *Table) launch(req *guestpb.StartRequest, cmd *command) (*Process, *output.Reader, error) {
	releaseInput, err := t.inputs.reserve(req.GetStdin())
	if err != nil {
		return nil, nil, err
	}
	p := &Process{table: t, info: describe(req, cmd), log: output.NewLog(t.outputs), done: make(chan struct{})}
	files, err := t.spawn(p, req, cmd)
	if err != nil {
		releaseInput()
		return nil, nil, err
	}
	reader, _ := p.log.NewReader(0)
	if grace := millis(req.GetReaderGraceMs()); grace > 0 {
		p.grace, _ = p.log.NewReader(0)
		p.graceTimer = time.AfterFunc(grace, p.grace.Close)
	}
	p.input = newInput(files.input, cmd.terminal)
	if len(req.GetStdin()) > 0 { // the first write has nothing to wait for, so it cannot fail
		_ = p.input.send(context.Background(), req.GetStdin(), !req.GetKeepStdinOpen() && !cmd.terminal, releaseInput)
	}
	pumps := make([]*pump, len(files.outputs))
	for stream, file := range files.outputs {
		pumps[stream] = startPump(file, p.log, output.Stream(stream), cmd.terminal)
	}
	t.mu.Lock()
	t.started++
	p.serial, t.byID[req.GetId()] = t.started, p
	t.mu.Unlock()
	go p.supervise(pumps, millis(req.GetTimeoutMs()))
	return p, reader, nil
}

// spawn gives p its tree and its main process.
func (t *Table) spawn(p *Process, req *guestpb.StartRequest, cmd *command) (*stdio, error) {
	files, err := openStdio(req, cmd.user, t.devNull)
	if err != nil {
		return nil, cmp.Or(exhaustion(err), err)
	}
	defer files.closeChild()
	if p.tree, err = t.workload.NewTree(); err != nil {
		files.closeAgent()
		return nil, cmp.Or(exhaustion(err), err)
	}
	if p.child, err = cmd.start(files.child, p.tree.FD()); err != nil {
		files.closeAgent()
		p.tree.Abandon()
		return nil, err
	}
	p.info.Pid = uint32(p.child.pid)
	return files, nil
}

// Get returns a running or retained process.
func (t *Table) Get(id string) (*Process, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.byID[id]; p != nil {
		return p, nil
	}
	return nil, guestpb.Errorf(guestpb.Cause_CAUSE_NO_SUCH_PROCESS, "there is no process %.128q, or it ended long ago", id)
}

// List returns the running and retained processes, oldest first.
func (t *Table) List() []*Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.byID), func(a, b *Process) int { return cmp.Compare(a.serial, b.serial) })
}

// Activity returns how many processes are running, whether they or their
// survivors are at work now, and when they last were.
func (t *Table) Activity() (running int, active bool, last time.Time) {
	last, active = t.workload.LastBusy()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastExit.After(last) {
		last = t.lastExit
	}
	running = len(t.byID) - len(t.finished)
	return running, active || running > 0, last
}
