package opening

import (
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

const (
	recordHandshake     = 22
	versionMajor        = 3
	maxRecordBytes      = 1 << 14
	typeClientHello     = 1
	versionAndRandom    = 2 + 32
	extensionServerName = 0
	nameTypeHost        = 0
)

var (
	errIncomplete = errors.New("the TLS ClientHello is incomplete or too long")
	errMalformed  = errors.New("the TLS ClientHello is malformed")
	errTwoNames   = errors.New("the TLS ClientHello has more than one server name")
)

// readServerName reads a ClientHello, over as many records as it takes.
func readServerName(r io.Reader) (string, error) {
	var message []byte
	for {
		var header [5]byte
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return "", errIncomplete
		}
		size := int(binary.BigEndian.Uint16(header[3:]))
		if header[0] != recordHandshake || header[1] != versionMajor || size == 0 || size > maxRecordBytes {
			return "", errMalformed
		}
		message = append(message, make([]byte, size)...)
		if _, err := io.ReadFull(r, message[len(message)-size:]); err != nil {
			return "", errIncomplete
		}
		if message[0] != typeClientHello {
			return "", errMalformed
		}
		rest := cryptobyte.String(message[1:])
		var hello cryptobyte.String
		if rest.ReadUint24LengthPrefixed(&hello) {
			if !rest.Empty() {
				return "", errMalformed
			}
			return serverName(hello)
		}
	}
}

func serverName(hello cryptobyte.String) (string, error) {
	var ignored, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&ignored) || // session
		!hello.ReadUint16LengthPrefixed(&ignored) || !hello.ReadUint8LengthPrefixed(&ignored) { // ciphers, compression
		return "", errMalformed
	}
	if hello.Empty() {
		return "", nil
	}
	if !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return "", errMalformed
	}
	var found string
	for !extensions.Empty() {
		var kind uint16
		var data, names, name cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data) {
			return "", errMalformed
		}
		if kind != extensionServerName {
			continue
		}
		var nameType uint8
		if !data.ReadUint16LengthPrefixed(&names) || !data.Empty() || !names.ReadUint8(&nameType) ||
			nameType != nameTypeHost || !names.ReadUint16LengthPrefixed(&name) || name.Empty() {
			return "", errMalformed
		}
		if found != "" || !names.Empty() {
			return "", errTwoNames
		}
		found = string(name)
	}
	return found, nil
}
