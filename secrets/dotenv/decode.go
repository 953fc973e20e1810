package dotenv

import (
	"bytes"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decode returns a file's text with \n for each line end. Bytes that are not
// text are left for the parser, to which they matter only outside comments.
func decode(data []byte) string {
	if order, ok := utf16Order(data); ok {
		data, _ = unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data) // what is wrong becomes U+FFFD
	}
	// Windows' copy command ends a file with Ctrl-Z.
	return lineEnds.Replace(strings.TrimSuffix(string(data), "\x1a"))
}

// utf16Order knows UTF-16, which PowerShell writes, by its mark or else by the
// zero byte of its first character.
func utf16Order(data []byte) (order unicode.Endianness, ok bool) {
	switch {
	case len(data) < 2:
		return order, false
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0:
		return unicode.BigEndian, true
	default:
		return unicode.LittleEndian, bytes.HasPrefix(data, []byte{0xff, 0xfe}) || data[1] == 0
	}
}
