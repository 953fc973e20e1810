// Package server answers the host's calls.
package server

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	"paddock/vm/guest/files"
	"paddock/vm/guest/metrics"
	"paddock/vm/guest/process"
	"paddock/vm/guestpb"
)

const maxHeaderBytes = 64 << 10

// Machine is the kernel's side of Prepare and Sync.
type Machine interface {
	SetClock(unixNanos int64) error
	AddEntropy(entropy []byte) error
	SetHostname(name string) error
	PublishHostname(name string)
	PublishSandbox(contents []byte)
	Sync()
}

// Server implements guestpb.GuestHandler and the raw file calls.
type Server struct {
	processes *process.Table
	files     *files.Service
	machine   Machine
	rpc       http.Handler
	conns     connections
	usage     *metrics.Recorder

	naming   sync.RWMutex // held while a new identity is published
	identity identity

	mu        sync.Mutex
	openCalls int
	lastCall  time.Time
}

// New returns a server over the agent's parts.
func New(processes *process.Table, fileSystem *files.Service, machine Machine) *Server {
	s := &Server{processes: processes, files: fileSystem, machine: machine, usage: metrics.NewRecorder(), lastCall: time.Now()}
	_, s.rpc = guestpb.NewGuestHandler(s,
		connect.WithReadMaxBytes(guestpb.MaxMessageBytes),
		connect.WithCompression("gzip", nil, nil),
	)
	return s
}

// Serve answers calls until the listener fails. It sets no timeouts, because
// the host may pause the VM or a transfer for as long as it likes.
func (s *Server) Serve(listener net.Listener) error {
	defer s.usage.Start()()
	return (&http.Server{
		Handler:        http.HandlerFunc(s.route),
		MaxHeaderBytes: maxHeaderBytes,
		ConnContext:    s.conns.opened,
		ConnState:      s.conns.changed,
	}).Serve(listener)
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case guestpb.GuestStatusProcedure, guestpb.GuestPrepareProcedure, guestpb.GuestSyncProcedure, guestpb.GuestMetricsProcedure:
		// The platform's own calls are no activity, or rolling checkpoints would keep a sandbox from idling.
	default:
		s.countCall(1)
		defer s.countCall(-1)
	}
	switch r.URL.Path {
	case guestpb.FilesPath, guestpb.ArchivePath:
		s.awaitName()
		s.transfer(w, r)
	case guestpb.GuestRunProcedure, guestpb.GuestAttachProcedure:
		s.rpc.ServeHTTP(batchFlushes(w, r))
	default:
		s.rpc.ServeHTTP(w, r)
	}
}

func (s *Server) countCall(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openCalls += change
	s.lastCall = time.Now()
}

// Status implements guestpb.GuestHandler.
func (s *Server) Status(context.Context, *guestpb.StatusRequest) (*guestpb.StatusResponse, error) {
	running, active, last := s.processes.Activity()
	status := &guestpb.StatusResponse{Version: guestpb.Version, RunningProcesses: uint32(running)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !active && s.openCalls == 0 {
		status.IdleMs = uint64(min(time.Since(last), time.Since(s.lastCall)).Milliseconds())
	}
	return status, nil
}

// Sync implements guestpb.GuestHandler.
func (s *Server) Sync(context.Context, *guestpb.SyncRequest) (*guestpb.SyncResponse, error) {
	s.machine.Sync()
	return &guestpb.SyncResponse{}, nil
}

// Metrics implements guestpb.GuestHandler.
func (s *Server) Metrics(_ context.Context, req *guestpb.MetricsRequest) (*guestpb.MetricsResponse, error) {
	return &guestpb.MetricsResponse{Samples: s.usage.Since(req.GetSinceUnixNanos())}, nil
}
