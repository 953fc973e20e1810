package fcapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// serve answers on a socket whose path is too long for a socket address, and returns that path.
func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), strings.Repeat("jail", 40))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	listener, err := net.Listen("unix", "api")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return filepath.Join(dir, "api")
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestRequests(t *testing.T) {
	seen := make(chan string, 1)
	client := New(serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.ContentLength != int64(len(body)) {
			t.Errorf("%s was sent in chunks, which Firecracker cannot read", r.URL)
		}
		seen <- fmt.Sprintf("%s %s %s", r.Method, r.RequestURI, body)
		w.WriteHeader(http.StatusNoContent)
	}))
	ctx := t.Context()
	sent := func(err error, want string) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		if got := <-seen; got != want {
			t.Errorf("sent\n%s\nwant\n%s", got, want)
		}
	}
	const (
		limited   = `{"bandwidth":{"size":7,"refill_time":1000},"ops":{"size":0,"refill_time":0}}`
		unlimited = `{"bandwidth":{"size":0,"refill_time":0},"ops":{"size":0,"refill_time":0}}`
	)
	limit := RateLimiter{Bytes: PerSecond(7), Operations: PerSecond(0)}

	sent(client.SetMachine(ctx, Machine{VCPUs: 2, MemoryMiB: 256, TrackDirtyPages: true}),
		`PUT /machine-config {"vcpu_count":2,"mem_size_mib":256,"track_dirty_pages":true}`)
	sent(client.SetBootSource(ctx, BootSource{Kernel: "k", Initramfs: "i", Args: `a="b"`}),
		`PUT /boot-source {"kernel_image_path":"k","initrd_path":"i","boot_args":"a=\"b\""}`)
	sent(client.AddDrive(ctx, Drive{ID: "d", Path: "disk", Cache: Writeback, Limit: limit}),
		`PUT /drives/d {"drive_id":"d","path_on_host":"disk","is_root_device":false,"cache_type":"Writeback","rate_limiter":`+limited+`}`)
	sent(client.AddInterface(ctx, Interface{InterfaceLimit: InterfaceLimit{ID: "n", Receive: limit}, Tap: "tap0", GuestMAC: "m"}),
		`PUT /network-interfaces/n {"iface_id":"n","rx_rate_limiter":`+limited+`,"tx_rate_limiter":`+unlimited+`,"host_dev_name":"tap0","guest_mac":"m"}`)
	sent(client.LimitDrive(ctx, DriveLimit{ID: "../vm"}),
		`PATCH /drives/..%2Fvm {"drive_id":"../vm","rate_limiter":`+unlimited+`}`)
	sent(client.LimitInterface(ctx, InterfaceLimit{ID: "n", Transmit: limit}),
		`PATCH /network-interfaces/n {"iface_id":"n","rx_rate_limiter":`+unlimited+`,"tx_rate_limiter":`+limited+`}`)
	sent(client.Start(ctx), `PUT /actions {"action_type":"InstanceStart"}`)
	sent(client.Pause(ctx), `PATCH /vm {"state":"Paused"}`)
	sent(client.Resume(ctx), `PATCH /vm {"state":"Resumed"}`)
	sent(client.CreateSnapshot(ctx, CreateSnapshot{Type: Diff, State: "s", Memory: "m"}),
		`PUT /snapshot/create {"snapshot_type":"Diff","snapshot_path":"s","mem_file_path":"m"}`)
	sent(client.LoadSnapshot(ctx, LoadSnapshot{State: "s", Memory: MemoryFile("m"), TrackDirtyPages: true}),
		`PUT /snapshot/load {"snapshot_path":"s","mem_backend":{"backend_type":"File","backend_path":"m"},"track_dirty_pages":true}`)
}

func TestDescribe(t *testing.T) {
	client := New(serve(t, answer(http.StatusOK, `{"id":"a","state":"Not started","vmm_version":"1.16.1"}`)))
	if got, err := client.Describe(t.Context()); err != nil || got.State != NotStarted {
		t.Errorf("Describe = %+v, %v", got, err)
	}
}

func TestRefusalsKeepFirecrackersWords(t *testing.T) {
	for _, c := range []struct {
		name       string
		status     int
		body, want string
	}{
		{"fault", http.StatusBadRequest, `{"fault_message":"No kernel."}`, "No kernel."},
		{"plain text", http.StatusServiceUnavailable, "Too many connections\n", "Too many connections"},
		{"no body", http.StatusInternalServerError, "", "status 500, with no reason"},
		{"redirect", http.StatusTemporaryRedirect, "elsewhere", "elsewhere"},
		{"long", http.StatusBadRequest, "x" + strings.Repeat("é", maxMessageBytes), "x" + strings.Repeat("é", maxMessageBytes/2-1)},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := New(serve(t, answer(c.status, c.body))).Start(t.Context())
			want := Error{Call: "PUT /actions", Status: c.status, Message: c.want}
			if refusal, ok := errors.AsType[*Error](err); !ok || *refusal != want {
				t.Errorf("Start = %v, want %v", err, &want)
			}
		})
	}
}

func TestBrokenRepliesAreNotRefusals(t *testing.T) {
	for _, c := range []struct {
		name    string
		handler http.HandlerFunc
		want    string
	}{
		{"hang-up", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "did not answer GET /"},
		{"cut body", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") }, "unexpected EOF"},
		{"not JSON", answer(http.StatusOK, "hello"), "invalid character"},
		{"too long", answer(http.StatusOK, strings.Repeat(" ", maxReplyBytes)+"{}"), "too long"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := New(serve(t, c.handler)).Describe(t.Context())
			if _, refused := errors.AsType[*Error](err); refused || err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("Describe = %v, want an error with %q", err, c.want)
			}
		})
	}
}

func TestSilenceEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	client := New(serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	if _, err := client.Describe(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Describe = %v", err)
	}
}

func TestOnlyASocketIsDialled(t *testing.T) {
	link := filepath.Join(t.TempDir(), "api")
	if err := New(link).Pause(t.Context()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no socket, Pause = %v", err)
	}
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the link was followed") })
	if err := os.Symlink(other, link); err != nil {
		t.Fatal(err)
	}
	if err := New(link).Pause(t.Context()); err == nil || !strings.Contains(err.Error(), "not a socket") {
		t.Errorf("through a link, Pause = %v", err)
	}
}
