// Package fcapi is a client for the part of Firecracker's HTTP API that the
// driver uses. It treats the VMM as untrusted: replies are bounded in size and
// time, and the socket is never reached through a symbolic link.
package fcapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	callTimeout     = time.Minute
	snapshotTimeout = 10 * time.Minute // may write all of a guest's memory
	idleTimeout     = 5 * time.Second
	maxReplyBytes   = 64 << 10
	maxMessageBytes = 2 << 10
)

// Error is a call that Firecracker answered with a refusal. After any other
// error from a Client, it is unknown whether the call took effect.
type Error struct {
	Call    string // such as "PUT /snapshot/load"
	Status  int
	Message string // Firecracker's own words
}

func (e *Error) Error() string {
	return fmt.Sprintf("firecracker refused %s: %s", e.Call, e.Message)
}

// Client talks to one Firecracker process. It is safe for concurrent use, and
// needs no closing.
type Client struct {
	transport *http.Transport
}

// New returns a client for the API socket at path, which may be of any length.
func New(path string) *Client {
	return &Client{transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, path) },
		// Firecracker serves one call at a time and turns away an eleventh connection.
		MaxConnsPerHost:        1,
		IdleConnTimeout:        idleTimeout,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReplyBytes,
	}}
}

// dial connects by way of a descriptor, since a socket address holds only 108
// bytes and a jail's path is often longer.
func dial(ctx context.Context, path string) (net.Conn, error) {
	socket, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	info, err := socket.Stat()
	if err != nil {
		return nil, err
	}
	if info.Mode().Type() != os.ModeSocket {
		return nil, fmt.Errorf("%s is not a socket", path)
	}
	var dialer net.Dialer
	return dialer.DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", socket.Fd()))
}

// Describe returns the VM's state.
func (c *Client) Describe(ctx context.Context) (Instance, error) {
	return get[Instance](ctx, c, "/")
}

// Config returns the configuration that is in force.
func (c *Client) Config(ctx context.Context) (Config, error) {
	return get[Config](ctx, c, "/vm/config")
}

// SetMachine sizes a VM that has not started.
func (c *Client) SetMachine(ctx context.Context, machine Machine) error {
	return send(ctx, c, callTimeout, http.MethodPut, "/machine-config", machine)
}

// SetBootSource gives a VM that has not started its kernel.
func (c *Client) SetBootSource(ctx context.Context, source BootSource) error {
	return send(ctx, c, callTimeout, http.MethodPut, "/boot-source", source)
}

// AddDrive attaches a disk to a VM that has not started.
func (c *Client) AddDrive(ctx context.Context, drive Drive) error {
	return send(ctx, c, callTimeout, http.MethodPut, "/drives/"+url.PathEscape(drive.ID), drive)
}

// AddInterface attaches a tap device to a VM that has not started.
func (c *Client) AddInterface(ctx context.Context, nic Interface) error {
	return send(ctx, c, callTimeout, http.MethodPut, "/network-interfaces/"+url.PathEscape(nic.ID), nic)
}

// LimitDrive replaces the rate limit of a started VM's disk.
func (c *Client) LimitDrive(ctx context.Context, limit DriveLimit) error {
	return send(ctx, c, callTimeout, http.MethodPatch, "/drives/"+url.PathEscape(limit.ID), limit)
}

// LimitInterface replaces the rate limits of a started VM's network interface.
func (c *Client) LimitInterface(ctx context.Context, limit InterfaceLimit) error {
	return send(ctx, c, callTimeout, http.MethodPatch, "/network-interfaces/"+url.PathEscape(limit.ID), limit)
}

// Start boots the guest.
func (c *Client) Start(ctx context.Context) error {
	return send(ctx, c, callTimeout, http.MethodPut, "/actions", action{Type: "InstanceStart"})
}

// Pause stops the guest's CPUs and devices.
func (c *Client) Pause(ctx context.Context) error {
	return send(ctx, c, callTimeout, http.MethodPatch, "/vm", stateChange{State: "Paused"})
}

// Resume undoes Pause, or starts a VM that LoadSnapshot left paused.
func (c *Client) Resume(ctx context.Context) error {
	return send(ctx, c, callTimeout, http.MethodPatch, "/vm", stateChange{State: "Resumed"})
}

// CreateSnapshot writes out a paused VM.
func (c *Client) CreateSnapshot(ctx context.Context, snapshot CreateSnapshot) error {
	return send(ctx, c, snapshotTimeout, http.MethodPut, "/snapshot/create", snapshot)
}

// LoadSnapshot turns a fresh process into a paused copy of a snapshot's VM.
// Firecracker exits after refusing it.
func (c *Client) LoadSnapshot(ctx context.Context, snapshot LoadSnapshot) error {
	return send(ctx, c, callTimeout, http.MethodPut, "/snapshot/load", snapshot)
}

func get[Reply any](ctx context.Context, c *Client, path string) (Reply, error) {
	var reply Reply
	body, err := c.call(ctx, callTimeout, http.MethodGet, path, nil)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("firecracker's reply to GET %s: %w", path, err)
	}
	return reply, nil
}

func send[Request any](ctx context.Context, c *Client, timeout time.Duration, method, path string, request Request) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	_, err = c.call(ctx, timeout, method, path, body)
	return err
}

func (c *Client) call(ctx context.Context, timeout time.Duration, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name := method + " " + path
	request, err := http.NewRequestWithContext(ctx, method, "http://firecracker"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Content-Type", "application/json")
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("firecracker did not answer %s: %w", name, err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	if err == nil && len(reply) > maxReplyBytes {
		err = errors.New("it is too long")
	}
	if err != nil {
		return nil, fmt.Errorf("firecracker's reply to %s: %w", name, err)
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusNoContent {
		return nil, &Error{Call: name, Status: response.StatusCode, Message: faultMessage(response.StatusCode, reply)}
	}
	return reply, nil
}

// faultMessage extracts the reason from a refusal. Most are JSON, but the HTTP
// layer refuses in plain text.
func faultMessage(status int, reply []byte) string {
	var fault struct {
		Message string `json:"fault_message"`
	}
	if json.Unmarshal(reply, &fault) != nil || fault.Message == "" {
		fault.Message = strings.TrimSpace(string(reply))
	}
	if fault.Message == "" {
		return fmt.Sprintf("status %d, with no reason", status)
	}
	return strings.ToValidUTF8(fault.Message[:min(len(fault.Message), maxMessageBytes)], "")
}
