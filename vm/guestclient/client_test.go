package guestclient_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// clientOf returns a client whose guest misbehaves as the handler does.
func clientOf(t *testing.T, handler http.HandlerFunc) *guestclient.Client {
	guest := httptest.NewServer(handler)
	t.Cleanup(guest.Close)
	t.Cleanup(guest.CloseClientConnections)
	client := guestclient.New(func(ctx context.Context) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp", guest.Listener.Addr().String())
	})
	t.Cleanup(client.Close)
	return client
}

// calls makes one call of each shape.
var calls = map[string]func(context.Context, *guestclient.Client) error{
	"unary": func(ctx context.Context, c *guestclient.Client) error {
		_, err := c.Status(ctx, &guestpb.StatusRequest{})
		return err
	},
	"stream": func(ctx context.Context, c *guestclient.Client) error {
		stream, err := c.Attach(ctx, &guestpb.AttachRequest{})
		if err != nil {
			return err
		}
		defer stream.Close()
		for stream.Receive() {
		}
		return stream.Err()
	},
	"read": func(ctx context.Context, c *guestclient.Client) error {
		body, _, err := c.ReadFile(ctx, "a", "")
		if err != nil {
			return err
		}
		defer body.Close()
		_, err = io.Copy(io.Discard, body)
		return err
	},
	"write": func(ctx context.Context, c *guestclient.Client) error {
		_, err := c.WriteFile(ctx, "a", "", 0, strings.NewReader("text"))
		return err
	},
}

func endless(w http.ResponseWriter) {
	for block := []byte(strings.Repeat("\x00\x00\x50\x00\x00", 1000)); ; { // reads as a 5 MiB message
		if _, err := w.Write(block); err != nil {
			return
		}
	}
}

func TestHostileRepliesFail(t *testing.T) {
	for name, reply := range map[string]http.HandlerFunc{
		"endless body":  func(w http.ResponseWriter, _ *http.Request) { endless(w) },
		"endless error": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest); endless(w) },
		"huge header":   func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X", strings.Repeat("x", 1<<20)) },
		"long type": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", strings.Repeat("x", 8<<10))
			endless(w)
		},
		"cut body": func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") },
		"no reply": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"redirect": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				t.Error("the client followed a redirect")
			}
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		},
	} {
		client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			if offer := r.Header.Get("Accept-Encoding") + r.Header.Get("Connect-Accept-Encoding"); strings.Contains(offer, "gzip") {
				t.Errorf("the client accepts %q", offer)
			}
			w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
			reply(w, r)
		})
		for shape, call := range calls {
			err := call(t.Context(), client)
			if failure, ok := errors.AsType[*connect.Error](err); !ok || len(failure.Message()) > 2048 {
				t.Errorf("%s, %s: %.200v", name, shape, err)
			}
		}
	}
}

func TestErrorsKeepTheirCauseAndAreTamed(t *testing.T) {
	const cause = guestpb.Cause_CAUSE_DISK_FULL
	message := "full\x1b[2J\n" + strings.Repeat("x", 10<<10)
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != guestpb.FilesPath {
			_ = connect.NewErrorWriter().Write(w, r, guestpb.Errorf(cause, "%s", message))
			return
		}
		body, _ := proto.Marshal(&guestpb.FileError{Code: uint32(connect.CodeResourceExhausted), Cause: cause, Message: message})
		w.WriteHeader(http.StatusBadRequest)
		_, _ = w.Write(body)
	})
	for shape, call := range calls {
		err := call(t.Context(), client)
		if connect.CodeOf(err) != connect.CodeResourceExhausted || guestpb.CauseOf(err) != cause ||
			!strings.Contains(err.Error(), "full [2J x") || len(err.Error()) > 2048 {
			t.Errorf("%s: %.200q", shape, err)
		}
	}
}

func TestCallsEndWithTheirContext(t *testing.T) {
	for shape, call := range calls {
		ctx, cancel := context.WithCancel(t.Context())
		client := clientOf(t, func(http.ResponseWriter, *http.Request) {
			cancel()
			<-t.Context().Done()
		})
		if err := call(ctx, client); connect.CodeOf(err) != connect.CodeCanceled {
			t.Errorf("%s: %v", shape, err)
		}
	}
}

func TestUploadAcceptedEarlyFails(t *testing.T) {
	client := clientOf(t, func(http.ResponseWriter, *http.Request) {})
	if entry, err := client.WriteFile(t.Context(), "a", "", 0, rand.Reader); err == nil {
		t.Errorf("an endless upload succeeded: %v", entry)
	}
}
