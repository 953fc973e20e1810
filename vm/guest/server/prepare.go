package server

import (
	"context"
	"encoding/json"
	"strings"
	"sync"

	"paddock/vm/guest/process"
	"paddock/vm/guestpb"
)

const maxHostnameBytes = 64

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
	if req.GetDefaults() != nil {
		s.processes.SetDefaults(req.GetDefaults())
	}
	if req.GetHostname() != "" || req.GetEnv() != nil {
		if err := s.identify(req.GetHostname(), req.GetEnv()); err != nil {
			return nil, err
		}
	}
	if req.GetDropConnections() {
		s.conns.dropOthers(ctx)
	}
	return &guestpb.PrepareResponse{}, nil
}

// identity is the contents of guestpb.SandboxFile.
type identity struct {
	Version  int               `json:"version"`
	Hostname string            `json:"hostname"`
	Env      map[string]string `json:"env"`
}

// identify sets the host name and the environment, where given. Publishing them would
// double the time of a Prepare, so that follows the reply, and commands and transfers
// wait for it. A program that runs already would not wait, so its file comes first.
func (s *Server) identify(name string, env *guestpb.Environment) error {
	s.naming.Lock()
	if name != "" {
		if err := s.machine.SetHostname(name); err != nil {
			s.naming.Unlock()
			return err
		}
		if name != s.identity.Hostname {
			s.usage.Reset() // those samples are a template's or a parent's
		}
		s.identity.Hostname = name
	}
	if env != nil {
		s.processes.SetEnv(env.GetVars())
		s.identity.Env = env.GetVars()
	}
	publish := sync.OnceFunc(s.publishIdentity)
	if !s.processes.Empty() {
		publish()
	}
	go func() {
		defer s.naming.Unlock()
		publish()
		if name != "" {
			s.machine.PublishHostname(name)
		}
	}()
	return nil
}

func (s *Server) publishIdentity() {
	s.identity.Version = 1
	if s.identity.Env == nil {
		s.identity.Env = map[string]string{}
	}
	contents, _ := json.Marshal(s.identity) // it holds only text
	s.machine.PublishSandbox(contents)
}

func (s *Server) awaitName() {
	s.naming.RLock()
	defer s.naming.RUnlock()
}

func validatePrepare(req *guestpb.PrepareRequest) error {
	switch cwd := req.GetDefaults().GetCwd(); {
	case req.GetUnixNanos() < 0:
		return guestpb.Invalidf("the time is before 1970")
	case len(req.GetEntropy()) > guestpb.MaxEntropyBytes:
		return guestpb.Invalidf("the entropy is longer than %d bytes", guestpb.MaxEntropyBytes)
	case req.GetHostname() != "" && !validHostname(req.GetHostname()):
		return guestpb.Invalidf("a host name has up to %d letters, digits, dots, hyphens and underscores", maxHostnameBytes)
	case len(req.GetDefaults().GetUser()) > guestpb.MaxIDBytes:
		return guestpb.Invalidf("the default user is longer than %d bytes", guestpb.MaxIDBytes)
	case cwd != "" && (cwd[0] != '/' || len(cwd) > guestpb.MaxPathBytes || strings.ContainsRune(cwd, 0)):
		return guestpb.Invalidf("the default folder must be an absolute path of up to %d bytes", guestpb.MaxPathBytes)
	}
	return process.ValidateEnv(req.GetEnv().GetVars())
}

func validHostname(name string) bool {
	return len(name) <= maxHostnameBytes && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
	})
}
