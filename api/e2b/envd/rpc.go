package envd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"

	"paddock/tenants/fault"
)

const (
	processService    = "/process.Process/"
	filesystemService = "/filesystem.Filesystem/"

	maxMessageBytes = 16 << 20
	// maxSilence is the longest time between two messages of a stream. A client may ask for less.
	maxSilence = 50 * time.Second
)

func isRPC(path string) bool {
	return strings.HasPrefix(path, processService) || strings.HasPrefix(path, filesystemService)
}

// codec reads and writes this package's structs as Protobuf's JSON, the one encoding that the SDKs use.
type codec string

func (c codec) Name() string { return string(c) }

func (codec) Marshal(message any) ([]byte, error) { return json.Marshal(message) }

func (codec) Unmarshal(data []byte, message any) error {
	if !utf8.Valid(data) {
		return errors.New("the message is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(message); err != nil && err != io.EOF {
		return err
	}
	if _, err := decoder.Token(); err != io.EOF {
		return errors.New("something follows the message")
	}
	return nil
}

var rpcOptions = connect.WithHandlerOptions(
	connect.WithCodec(codec("json")), connect.WithCodec(codec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessageBytes),
	connect.WithCompression("gzip", nil, nil), // a stream's messages are small, and a proxy can compress the rest
)

func (f *front) addRPC(path string, handler http.Handler) {
	f.routes[path] = route{path, http.MethodPost, func(e *exchange) error {
		if kind, _, _ := mime.ParseMediaType(e.request.Header.Get("Content-Type")); kind != "application/json" && kind != "application/connect+json" {
			return fault.New(fault.Invalid, codeWrongType, "this route speaks the Connect protocol in JSON only")
		}
		handler.ServeHTTP(e.reply, e.request)
		return nil
	}}
}

func unary[Request, Reply any](f *front, path string, method func(context.Context, *exchange, *Request) (Reply, error)) {
	f.addRPC(path, connect.NewUnaryHandlerSimple(path, func(ctx context.Context, request *Request) (*Reply, error) {
		e := exchangeOf(ctx)
		reply, err := method(ctx, e, request)
		if err != nil {
			return nil, e.failRPC(ctx, err)
		}
		return &reply, nil
	}, rpcOptions))
}

// streaming adds a method that answers with a stream, whose silences it fills with keepalive.
func streaming[Request, Reply any](f *front, path string, keepalive Reply, method func(context.Context, *exchange, *Request, func(Reply) error) error) {
	f.addRPC(path, connect.NewServerStreamHandlerSimple(path, func(ctx context.Context, request *Request, stream *connect.ServerStream[Reply]) error {
		e := exchangeOf(ctx)
		out := &sender[Reply]{stream: stream, keepalive: keepalive, silence: maxSilence}
		if seconds, err := strconv.ParseUint(e.request.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
			out.silence = min(maxSilence, time.Duration(seconds)*time.Second)
		}
		defer out.stop()
		err := method(ctx, e, request, out.send)
		out.stop()
		return e.failRPC(ctx, err)
	}, rpcOptions))
}

// sender keeps a stream alive from its first message on.
type sender[Reply any] struct {
	keepalive Reply
	silence   time.Duration

	mu     sync.Mutex
	stream *connect.ServerStream[Reply] // nil once stopped
	timer  *time.Timer
}

func (s *sender[Reply]) send(message Reply) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return nil
	}
	if err := s.stream.Send(&message); err != nil {
		return err
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(s.silence, func() { _ = s.send(s.keepalive) }) // the next message fails too
	} else {
		s.timer.Reset(s.silence)
	}
	return nil
}

func (s *sender[Reply]) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream = nil; s.timer != nil {
		s.timer.Stop()
	}
}

// user returns the Linux user that an RPC acts as. It looks like a credential, and is none.
func (e *exchange) user() string {
	name, _, _ := e.request.BasicAuth()
	return name
}

type empty struct{}
