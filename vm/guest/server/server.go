// Package server answers the host's calls.
package server

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"paddock/vm/guest/files"
	"paddock/vm/guest/process"
	"paddock/vm/guestpb"
)

const (
	maxHeaderBytes   = 32 << 10
	maxHostnameBytes = 64
)

// Machine is the kernel's side of Prepare and Sync.
type Machine interface {
	SetClock(unixNanos int64) error
	AddEntropy(entropy []byte) error
	SetHostname(name string) error
	PublishHostname(name string)
	Sync()
}

// Server implements guestpb.GuestHandler and the raw file calls.
type Server struct {
	processes *process.Table
	files     *files.Service
	machine   Machine
	rpc       http.Handler
	conns     connections
	naming    sync.RWMutex // held while a new host name is published

	mu        sync.Mutex
	openCalls int
	lastCall  time.Time
}

// New returns a server over the agent's parts.
func New(processes *process.Table, fileSystem *files.Service, machine Machine) *Server {
	s := &Server{processes: processes, files: fileSystem, machine: machine, lastCall: time.Now()}
	_, s.rpc = guestpb.NewGuestHandler(s,
		connect.WithReadMaxBytes(guestpb.MaxMessageBytes),
		connect.WithCompression("gzip", nil, nil),
	)
	return s
}

// Serve answers calls until the listener fails. It sets no timeouts, because
// the host may pause the VM or a transfer for as long as it likes.
func (s *Server) Serve(listener net.Listener) error {
	return (&http.Server{
		Handler:        http.HandlerFunc(s.route),
		MaxHeaderBytes: maxHeaderBytes,
		ConnContext:    s.conns.opened,
		ConnState:      s.conns.changed,
	}).Serve(listener)
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case guestpb.GuestStatusProcedure, guestpb.GuestPrepareProcedure, guestpb.GuestSyncProcedure:
		// The platform's own calls are no activity, or rolling checkpoints would keep a sandbox from idling.
	default:
		s.countCall(1)
		defer s.countCall(-1)
	}
	switch r.URL.Path {
	case guestpb.FilesPath:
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

// Prepare implements guestpb.GuestHandler.
func (s *Server) Prepare(ctx context.Context, req *guestpb.PrepareRequest) (*guestpb.PrepareResponse, error) {
	if err := validatePrepare(req); err != nil {
		return nil, err
	}
	if req.GetUnixNanos() != 0 {
		if err := s.machine.SetClock(req.GetUnixNanos()); err != nil {
			return nil, err
		}
	}
	if len(req.GetEntropy()) > 0 {
		if err := s.machine.AddEntropy(req.GetEntropy()); err != nil {
			return nil, err
		}
	}
	if req.GetHostname() != "" {
		if err := s.rename(req.GetHostname()); err != nil {
			return nil, err
		}
	}
	if req.GetEnv() != nil {
		s.processes.SetEnv(req.GetEnv().GetVars())
	}
	if req.GetDropConnections() {
		s.conns.dropOthers(ctx)
	}
	return &guestpb.PrepareResponse{}, nil
}

// rename sets the host name. Publishing it would double the time of a Prepare, so
// that follows the reply, and commands and transfers wait for it.
func (s *Server) rename(name string) error {
	s.naming.Lock()
	if err := s.machine.SetHostname(name); err != nil {
		s.naming.Unlock()
		return err
	}
	go func() {
		defer s.naming.Unlock()
		s.machine.PublishHostname(name)
	}()
	return nil
}

func (s *Server) awaitName() {
	s.naming.RLock()
	defer s.naming.RUnlock()
}

func validatePrepare(req *guestpb.PrepareRequest) error {
	switch {
	case req.GetUnixNanos() < 0:
		return guestpb.Invalidf("the time is before 1970")
	case len(req.GetEntropy()) > guestpb.MaxEntropyBytes:
		return guestpb.Invalidf("the entropy is longer than %d bytes", guestpb.MaxEntropyBytes)
	case req.GetHostname() != "" && !validHostname(req.GetHostname()):
		return guestpb.Invalidf("a host name has up to %d letters, digits, dots, hyphens and underscores", maxHostnameBytes)
	}
	return process.ValidateEnv(req.GetEnv().GetVars())
}

func validHostname(name string) bool {
	return len(name) <= maxHostnameBytes && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
	})
}

// Sync implements guestpb.GuestHandler.
func (s *Server) Sync(context.Context, *guestpb.SyncRequest) (*guestpb.SyncResponse, error) {
	s.machine.Sync()
	return &guestpb.SyncResponse{}, nil
}
