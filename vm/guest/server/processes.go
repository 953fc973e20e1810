package server

import (
	"context"

	"connectrpc.com/connect"

	"paddock/vm/guestpb"
)

// Start implements guestpb.GuestHandler.
func (s *Server) Start(_ context.Context, req *guestpb.StartRequest) (*guestpb.StartResponse, error) {
	s.awaitName()
	p, err := s.processes.Start(req)
	if err != nil {
		return nil, err
	}
	return &guestpb.StartResponse{Pid: p.PID()}, nil
}

// Run implements guestpb.GuestHandler.
func (s *Server) Run(ctx context.Context, req *guestpb.StartRequest, stream *connect.ServerStream[guestpb.Event]) error {
	s.awaitName()
	p, reader, err := s.processes.Run(req)
	if err != nil {
		return err
	}
	req.Reset() // the stream may be long, and the request large
	return sendEvents(ctx, stream, p, reader, 0)
}

// Attach implements guestpb.GuestHandler.
func (s *Server) Attach(ctx context.Context, req *guestpb.AttachRequest, stream *connect.ServerStream[guestpb.Event]) error {
	p, err := s.processes.Get(req.GetId())
	if err != nil {
		return err
	}
	reader, err := p.Attach(req.GetOffset())
	if err != nil {
		return err
	}
	return sendEvents(ctx, stream, p, reader, req.GetOffset())
}

// Input implements guestpb.GuestHandler.
func (s *Server) Input(ctx context.Context, req *guestpb.InputRequest) (*guestpb.InputResponse, error) {
	p, err := s.processes.Get(req.GetId())
	if err != nil {
		return nil, err
	}
	return &guestpb.InputResponse{}, p.Input(ctx, req.GetData(), req.GetClose())
}

// Signal implements guestpb.GuestHandler.
func (s *Server) Signal(_ context.Context, req *guestpb.SignalRequest) (*guestpb.SignalResponse, error) {
	p, err := s.processes.Get(req.GetId())
	if err != nil {
		return nil, err
	}
	return &guestpb.SignalResponse{}, p.Signal(req.GetSignal())
}

// Kill implements guestpb.GuestHandler.
func (s *Server) Kill(ctx context.Context, req *guestpb.KillRequest) (*guestpb.KillResponse, error) {
	p, err := s.processes.Get(req.GetId())
	if err != nil {
		return nil, err
	}
	return &guestpb.KillResponse{}, p.Kill(ctx)
}

// Resize implements guestpb.GuestHandler.
func (s *Server) Resize(_ context.Context, req *guestpb.ResizeRequest) (*guestpb.ResizeResponse, error) {
	p, err := s.processes.Get(req.GetId())
	if err != nil {
		return nil, err
	}
	return &guestpb.ResizeResponse{}, p.Resize(req.GetSize())
}

// ListProcesses implements guestpb.GuestHandler.
func (s *Server) ListProcesses(_ context.Context, req *guestpb.ListProcessesRequest) (*guestpb.ListProcessesResponse, error) {
	list := &guestpb.ListProcessesResponse{}
	for _, p := range s.processes.List() {
		if !req.GetRunning() || p.Exit() == nil {
			list.Processes = append(list.Processes, p.Describe())
		}
	}
	return list, nil
}

// GetProcess implements guestpb.GuestHandler.
func (s *Server) GetProcess(_ context.Context, req *guestpb.GetProcessRequest) (*guestpb.Process, error) {
	p, err := s.processes.Get(req.GetId())
	if err != nil {
		return nil, err
	}
	return p.Describe(), nil
}
