package gateway_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"testing"
	"time"

	"paddock/egress/dial"
	"paddock/egress/gateway"
	"paddock/egress/spool"
)

func serveBytes(r *rig, size int) {
	block := make([]byte, min(size, 1<<20))
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	r.handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Length"], w.Header()["Content-Type"] = []string{strconv.Itoa(size)}, []string{"application/octet-stream"}
		for range size / len(block) {
			_, _ = w.Write(block)
		}
	})
}

func download(t testing.TB, c *http.Client, size int) {
	response := must(c.Get("https://api.test/file")) //nolint:bodyclose // just below
	defer response.Body.Close()
	equal(t, "bytes", must(io.Copy(io.Discard, response.Body)), int64(size))
}

func TestADownloadIsNotBuffered(t *testing.T) {
	const size = 128 << 20
	r := newRig(t, injecting)
	serveBytes(r, size)
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := live()
	response := must(r.client(false).Get("https://api.test/file")) //nolint:bodyclose // just below
	defer response.Body.Close()
	for range 4 {
		if grown := live() - before; grown > size/16 {
			t.Fatalf("a download of %d bytes holds %d", size, grown)
		}
		must(io.CopyN(io.Discard, response.Body, size/4))
	}
}

// BenchmarkInspected includes the client and the origin, and a real spool.
func BenchmarkInspected(b *testing.B) {
	for _, version := range []string{"h1", "h2"} {
		for _, size := range []int{128, 64 << 20} {
			b.Run(version+"/"+strconv.Itoa(size), func(b *testing.B) {
				recorder := must(spool.Open(spool.Config{Dir: b.TempDir()}))
				shipped := make(chan struct{})
				b.Cleanup(func() { <-shipped })
				go func() {
					defer close(shipped)
					recorder.Run(b.Context(), func(context.Context, []spool.Entry) error { return nil })
				}()
				r := newRig(b, injecting, func(c *gateway.Config, _ *dial.Config) { c.Recorder = recorder })
				r.setSecret(gateway.Secret{Value: token, CacheUntil: time.Now().Add(time.Hour)})
				serveBytes(r, size)
				c := r.client(version == "h2")
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					download(b, c, size)
				}
			})
		}
	}
}

func BenchmarkServe(b *testing.B) {
	r := newRig(b, injecting)
	rules := gateway.Rules{Policy: compile(injecting)}
	b.ReportAllocs()
	for b.Loop() {
		r.gateway.Serve(r.id, must(net.Listen("tcp", "127.0.0.1:0")), must(net.ListenPacket("udp", "127.0.0.1:0")), rules).Close()
	}
}
