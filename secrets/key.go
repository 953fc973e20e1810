package secrets

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"fmt"
	"io"
)

const (
	keyVersion = 1
	redacted   = "[redacted]"
)

// Key is a 256-bit symmetric key. It is redacted when printed, logged or
// marshalled; key[:] gives its bytes. fmt cannot redact an unexported field of
// another struct, so keep a pointer there if that struct may be printed.
type Key [32]byte

// NewKey returns a random key.
func NewKey() Key {
	var key Key
	rand.Read(key[:])
	return key
}

// ParseKey reads what Encode wrote.
func ParseKey(stored []byte) (Key, error) {
	if len(stored) != 1+len(Key{}) || stored[0] != keyVersion {
		return Key{}, fmt.Errorf("not a key of version %d", keyVersion)
	}
	return Key(stored[1:]), nil
}

// Encode returns the key's stored form: a version byte, then the key in the clear.
func (k Key) Encode() []byte { return append([]byte{keyVersion}, k[:]...) }

// AEAD returns AES-256-GCM under k. It draws each nonce itself, so pass nil for one.
func (k Key) AEAD() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Format implements fmt.Formatter, for every verb.
func (Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText implements encoding.TextMarshaler, for JSON and logs.
func (Key) MarshalText() ([]byte, error) { return []byte(redacted), nil }
