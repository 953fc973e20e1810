// Package opening reads a connection's first bytes, to learn its protocol and
// the host that it asks for.
package opening

import (
	"bufio"
	"bytes"
	"io"
	"strings"
)

// MaxBytes is the most that is read.
const MaxBytes = 64 << 10

const maxMethodBytes = 32

// Protocol is what a connection speaks.
type Protocol int

// The protocols that are told apart.
const (
	Other Protocol = iota
	TLS
	HTTP // version 1
)

// An Opening is what the first bytes said.
type Opening struct {
	Protocol Protocol
	// Host is the server name or the first Host header, as written, or else "".
	Host string
	// Err says what is wrong with a ClientHello.
	Err error
	// Bytes is all that was read.
	Bytes []byte
}

// Read reads no further than it must. Text that stops before it has shown itself
// to be HTTP is Other. onTLS is called once the protocol is known to be TLS,
// so that the caller can allow more time for the rest.
func Read(from io.Reader, onTLS func()) Opening {
	var seen bytes.Buffer
	r := bufio.NewReader(io.TeeReader(io.LimitReader(from, MaxBytes), &seen))
	var o Opening
	if startsTLS(r) {
		onTLS()
		o.Protocol = TLS
		o.Host, o.Err = readServerName(r)
	} else if startsHTTP(r) {
		o.Protocol, o.Host = HTTP, HostHeader(r)
	}
	o.Bytes = seen.Bytes()
	return o
}

func startsTLS(r *bufio.Reader) bool {
	if b, err := r.Peek(1); err != nil || b[0] != recordHandshake {
		return false
	}
	b, err := r.Peek(2)
	return err != nil || b[1] == versionMajor
}

func startsHTTP(r *bufio.Reader) bool {
	for n := 0; ; n++ {
		c, err := r.ReadByte()
		if c == ' ' && n > 0 {
			break
		}
		if letter := c | 0x20; err != nil || n == maxMethodBytes || (letter < 'a' || letter > 'z') && c != '-' {
			return false
		}
	}
	line, err := r.ReadString('\n')
	line = strings.TrimRight(line, "\r\n")
	return err == nil && (strings.HasSuffix(line, " HTTP/1.1") || strings.HasSuffix(line, " HTTP/1.0"))
}

// HostHeader reads header lines up to the first Host, and returns its value or "".
func HostHeader(r *bufio.Reader) string {
	for {
		line, err := r.ReadString('\n')
		if line = strings.TrimRight(line, "\r\n"); err != nil || line == "" {
			return ""
		}
		if name, value, _ := strings.Cut(line, ":"); strings.EqualFold(name, "host") {
			return strings.Trim(value, " \t")
		}
	}
}
