package gateway

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
)

const (
	maxStreams     = 128 // on one connection
	maxFrameBytes  = 256 << 10
	streamWindow   = 1 << 20
	originH2Window = 4 << 20
)

// quiet takes the complaints of net/http, with which a guest could flood the worker's log.
var quiet = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)

func (in *inspection) serveHTTP2(conn *tls.Conn) {
	listener := &oneConnection{conn: conn, addr: conn.LocalAddr(), done: make(chan struct{})}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !in.exchange(r.Context(), r, newUpload(r), http2Reply{w}) {
				panic(http.ErrAbortHandler)
			}
		}),
		BaseContext: func(net.Listener) context.Context { return in.session.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				_ = listener.Close()
			}
		},
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               MaxHeaderBytes,
		IdleTimeout:                  guestIdleTimeout,
		ErrorLog:                     quiet,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameBytes,
			MaxReceiveBufferPerConnection: streamWindow, MaxReceiveBufferPerStream: streamWindow,
		},
	}
	_ = server.Serve(listener)
}

// oneConnection is a listener that gives net/http a connection which is already open.
type oneConnection struct {
	conn net.Conn
	addr net.Addr
	done chan struct{}
	once sync.Once
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConnection) Addr() net.Addr { return l.addr }

func (l *oneConnection) Close() error {
	l.once.Do(func() { close(l.done) })
	return nil
}

type http2Reply struct{ http.ResponseWriter }

func (w http2Reply) proceed() error { return nil } // net/http does so at the body's first read

func (w http2Reply) start(status int, header http.Header, length int64) {
	out := w.Header()
	out["Content-Type"], out["Date"] = nil, nil // or net/http would make them up
	for name, values := range header {
		out[name] = values
	}
	if length >= 0 {
		out["Content-Length"] = []string{strconv.FormatInt(length, 10)}
	}
	w.WriteHeader(status)
}

func (w http2Reply) flush() error { return http.NewResponseController(w.ResponseWriter).Flush() }

func (w http2Reply) finish(trailer http.Header) error {
	for name, values := range trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

func (w http2Reply) abort() {}
