package roles

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"paddock/tenants/fault"
)

const (
	// DefaultDrainTimeout is how long a stopping server lets its requests and operations go on.
	DefaultDrainTimeout = 30 * time.Second
	// devDrainTimeout is less, since somebody who pressed Ctrl-C is waiting.
	devDrainTimeout = 2 * time.Second
	maxDrainTime    = time.Hour
	// farewellTime is how long a request that is cut off has to say why.
	farewellTime = time.Second
	drainPoll    = 10 * time.Millisecond
)

// frontDoor is the tenants' listener. Unlike an http.Server, it also knows of upgraded connections.
type frontDoor struct {
	server *http.Server
	open   atomic.Int64
	cutOff context.CancelCauseFunc
}

func openFrontDoor(listener net.Listener, handler http.Handler, log *slog.Logger) *frontDoor {
	life, cutOff := context.WithCancelCause(context.Background())
	d := &frontDoor{cutOff: cutOff}
	d.server = newHTTPServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.open.Add(1)
		defer d.open.Add(-1)
		handler.ServeHTTP(w, r)
	}), log)
	d.server.BaseContext = func(net.Listener) context.Context { return life }
	go answer(d.server, listener, log)
	return d
}

// close takes no more requests, and waits for the open ones until ctx ends. It returns how many it cut off then.
func (d *frontDoor) close(ctx context.Context) (cut int64) {
	d.await(ctx)
	cut = d.open.Load()
	d.cutOff(fault.Stopping())
	farewell, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	d.await(farewell)
	d.server.Close()
	return cut
}

func (d *frontDoor) await(ctx context.Context) {
	_ = d.server.Shutdown(ctx) // whatever it leaves is counted
	for d.open.Load() > 0 && ctx.Err() == nil {
		time.Sleep(drainPoll)
	}
}

// ready is the answer to /readyz.
func (s *Server) ready(ctx context.Context) error {
	if s.leaving.Load() {
		return fault.Stopping()
	}
	return s.db.Ping(ctx)
}

// drain ends the service to tenants, losing none of their work. Workers are served
// throughout, since an operation needs them to be, and this may be their only server.
func (s *Server) drain() {
	if s.leaving.Swap(true) {
		return
	}
	o := s.options
	s.gate.Leave()
	o.Log.Info("the server is draining", "delay", o.DrainDelay.String(), "timeout", o.DrainTimeout.String())
	time.Sleep(o.DrainDelay)

	ctx, cancel := context.WithTimeout(context.Background(), o.DrainTimeout)
	defer cancel()
	// The listener closes first, so that a client whose stream is ended does not come back here.
	s.front.server.RegisterOnShutdown(s.access.EndStreams)
	cut := s.front.close(ctx)
	if err := s.fleet.Finish(ctx); cut > 0 || err != nil {
		o.Log.Warn("--drain-timeout has passed; another server finishes the open operations", "requests_cut_off", cut)
	}
}
