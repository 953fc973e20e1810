package opening

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/crypto/cryptobyte"
)

const extensionECH = 0xfe0d

// hello builds a ClientHello with a dummy Encrypted Client Hello and an extension for each name.
func hello(recordSize int, names ...string) (records []byte) {
	var b cryptobyte.Builder
	b.AddUint8(typeClientHello)
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddBytes(slices.Concat([]byte{3, 3}, make([]byte, 32), []byte{0, 0, 2, 0x13, 1, 1, 0}))
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddUint16(extensionECH)
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte{0, 0, 1, 0, 1, 7, 0, 1, 9, 0, 1, 9}) })
			for _, name := range names {
				n := byte(len(name))
				b.AddBytes(append([]byte{0, extensionServerName, 0, n + 5, 0, n + 3, nameTypeHost, 0, n}, name...))
			}
		})
	})
	for part := range slices.Chunk(b.BytesOrPanic(), recordSize) {
		records = append(append(records, recordHandshake, 3, 1, 0, byte(len(part))), part...)
	}
	return records
}

func TestRead(t *testing.T) {
	for input, want := range map[string]Opening{
		string(hello(200, "a.test")):                              {Protocol: TLS, Host: "a.test"},
		string(hello(1, "a.test")):                                {Protocol: TLS, Host: "a.test"},
		string(hello(200)):                                        {Protocol: TLS},
		string(hello(200, "a.test", "b.test")):                    {Protocol: TLS, Err: errTwoNames},
		string(hello(200, "")):                                    {Protocol: TLS, Err: errMalformed},
		string(hello(200, "a.test")[:60]):                         {Protocol: TLS, Err: errIncomplete},
		"\x16\x03\x01\x00\x00":                                    {Protocol: TLS, Err: errMalformed},
		"GET / HTTP/1.1\r\nA: b\r\nhOST:  a.test \r\n":            {Protocol: HTTP, Host: "a.test"},
		"GET / HTTP/1.0\r\n\r\nHost: body.test\r\n":               {Protocol: HTTP},
		"GET key\r\n":                                             {},
		"SSH-2.0-x\r\n":                                           {},
		"\x16\x00":                                                {},
		"GET /" + strings.Repeat("a", MaxBytes) + " HTTP/1.1\r\n": {},
	} {
		got := Read(iotest.OneByteReader(strings.NewReader(input)), func() {})
		if got.Protocol != want.Protocol || got.Host != want.Host || !errors.Is(got.Err, want.Err) || !strings.HasPrefix(input, string(got.Bytes)) {
			t.Errorf("%.60q: got %v %q %v", input, got.Protocol, got.Host, got.Err)
		}
	}
}

type replay struct {
	net.Conn
	from io.Reader
}

func (r replay) Read(p []byte) (int, error) { return r.from.Read(p) }
func (replay) Write(p []byte) (int, error)  { return len(p), nil }

// FuzzClientHello holds that the name is the one that a TLS server reads.
func FuzzClientHello(f *testing.F) {
	f.Add(hello(200, "a.test"))
	f.Add(hello(9, "a.test", "b.test"))
	f.Add(hello(30))
	f.Fuzz(func(t *testing.T, data []byte) {
		got := Read(bytes.NewReader(data), func() {})
		if !bytes.HasPrefix(data, got.Bytes) {
			t.Fatal("the bytes were changed")
		}
		_ = tls.Server(replay{from: bytes.NewReader(data)}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			if got.Protocol == TLS && got.Err == nil && info.ServerName != got.Host {
				t.Fatalf("read %q, but crypto/tls reads %q", got.Host, info.ServerName)
			}
			return nil, io.EOF
		}}).Handshake()
	})
}
