package worker

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/vm"
)

const (
	// tunnelWait is how long a tunnel waits for its sandbox to run and accept it.
	// A fork's child is known to servers a moment before it runs.
	tunnelWait = 20 * time.Second
	tunnelPoll = 10 * time.Millisecond
)

// serveTunnel joins a server's connection to a port of a guest.
func (w *Worker) serveTunnel(reply http.ResponseWriter, request *http.Request) {
	guest, err := w.dialGuest(request.Context(), request.FormValue("sandbox"), request.FormValue("port"))
	if err != nil {
		body, _ := proto.Marshal(workerpb.NewFault(explain(err))) // its strings are valid, so it cannot fail
		reply.WriteHeader(http.StatusConflict)
		_, _ = reply.Write(body)
		return
	}
	defer guest.Close()
	server, _, err := http.NewResponseController(reply).Hijack()
	if err != nil {
		http.Error(reply, "a tunnel needs HTTP/1.1", http.StatusHTTPVersionNotSupported)
		return
	}
	defer server.Close()
	_, err = io.WriteString(server, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+workerpb.TunnelProtocol+"\r\n\r\n")
	if err != nil {
		return
	}
	// The end of either side ends both. The machine closes guest when it is destroyed.
	go func() {
		_, _ = io.Copy(guest, server)
		guest.Close()
	}()
	_, _ = io.Copy(server, guest)
}

func (w *Worker) dialGuest(ctx context.Context, sandboxID, portText string) (net.Conn, error) {
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fault.Invalidf("%q is not a port", portText)
	}
	ctx, cancel := context.WithTimeout(ctx, tunnelWait)
	defer cancel()
	machine, err := w.awaitRunning(ctx, sandboxID)
	if err != nil {
		return nil, err
	}
	conn, err := machine.Dial(ctx, uint16(port))
	if err != nil {
		return nil, fault.New(fault.Guest, "guest_unreachable", "the sandbox does not answer on port %d", port).Retry()
	}
	return conn, nil
}

func (w *Worker) awaitRunning(ctx context.Context, sandboxID string) (*vm.Machine, error) {
	w.mu.Lock()
	sb := w.sandboxes[sandboxID]
	w.mu.Unlock()
	if sb == nil {
		return nil, errLost()
	}
	for {
		s := sb.view()
		switch {
		case s.machine == nil && s.Gone == nil:
			return nil, fault.New(fault.Conflict, "sandbox_stopped", "the sandbox has just been suspended or deleted").Retry()
		case s.machine == nil || !s.Paused:
			return s.live()
		case !sleep(ctx, tunnelPoll):
			return nil, fault.New(fault.Conflict, "sandbox_paused", "the sandbox is paused; wake it first")
		}
	}
}
