// Package signer makes and checks the tokens that open one object without an
// API key. A token is signed, not encrypted, and no table records it: whoever
// accepts one must still check that its key and sandbox are live.
package signer

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strings"
	"time"

	"paddock/secrets"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	// Prefix begins every token, and tells it from an API key.
	Prefix = "pdt_"
	// MaxTokenBytes is the longest token that Verify reads, which leaves over
	// 1 KiB for the Object.
	MaxTokenBytes = 2048

	// A token has the second version, with one more text, only if it names a member.
	keyVersion, memberVersion = 1, 2
)

// Purpose is what a token is for. One made for a purpose is void for any other.
type Purpose string

// Process is the purpose of a token that opens one process.
const Process Purpose = "process"

// Claims is what a token says.
type Claims struct {
	Purpose Purpose
	Tenant  id.Tenant
	Key     id.Key    // the key that asked for the token
	Member  id.Member // or the member who did
	Sandbox id.Sandbox
	Object  string    // what it opens within the sandbox
	Expires time.Time // rounded down to a second; if zero, it lasts as long as its key and sandbox
}

// Signer signs with HMAC-SHA-256. It is safe for concurrent use.
type Signer struct{ key *secrets.Key }

// New returns a signer. Give every server the keyring's secrets.Signing key.
func New(key secrets.Key) *Signer { return &Signer{key: &key} }

// Sign returns a token, which needs no escaping in a URL.
func (s *Signer) Sign(claims Claims) string {
	body := Prefix + base64.RawURLEncoding.EncodeToString(encode(claims))
	return body + "." + s.signature(body)
}

// Verify returns the claims of a token that this signer made for purpose and
// that has not expired. Anything else is an Unauthenticated fault.
func (s *Signer) Verify(token string, purpose Purpose) (Claims, error) {
	claims, ok := s.open(token)
	if !ok || claims.Purpose != purpose {
		return Claims{}, fault.New(fault.Unauthenticated, "invalid_token", "the token is not valid")
	}
	if !claims.Expires.IsZero() && !claims.Expires.After(time.Now()) {
		return Claims{}, fault.New(fault.Unauthenticated, "token_expired", "the token expired at %s", claims.Expires.Format(time.RFC3339))
	}
	return claims, nil
}

// open checks the signature as text, before decoding anything, so a token has
// exactly one spelling.
func (s *Signer) open(token string) (Claims, bool) {
	body, signature, _ := strings.Cut(token, ".")
	if len(token) > MaxTokenBytes || !hmac.Equal([]byte(signature), []byte(s.signature(body))) {
		return Claims{}, false
	}
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(body, Prefix))
	if err != nil {
		return Claims{}, false
	}
	return decode(raw)
}

func (s *Signer) signature(body string) string {
	mac := hmac.New(sha256.New, s.key[:])
	mac.Write([]byte(body))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// encode writes a version byte, the expiry in Unix seconds, and each text after
// its length. Numbers are varints.
func encode(c Claims) []byte {
	version, texts := byte(keyVersion), []string{string(c.Purpose), string(c.Tenant), string(c.Key), string(c.Sandbox), c.Object}
	if c.Member != "" {
		version, texts = memberVersion, append(texts, string(c.Member))
	}
	raw := binary.AppendVarint([]byte{version}, c.Expires.Unix())
	for _, text := range texts {
		raw = append(binary.AppendUvarint(raw, uint64(len(text))), text...)
	}
	return raw
}

func decode(raw []byte) (Claims, bool) {
	if len(raw) == 0 || (raw[0] != keyVersion && raw[0] != memberVersion) {
		return Claims{}, false
	}
	var texts [6]string
	count := len(texts)
	if raw[0] == keyVersion {
		count--
	}
	expires, n := binary.Varint(raw[1:])
	if n <= 0 {
		return Claims{}, false
	}
	raw = raw[1+n:]
	for i := range count {
		length, n := binary.Uvarint(raw)
		if n <= 0 || length > uint64(len(raw)-n) {
			return Claims{}, false
		}
		texts[i], raw = string(raw[n:][:length]), raw[n:][length:]
	}
	return Claims{
		Purpose: Purpose(texts[0]), Tenant: id.Tenant(texts[1]), Key: id.Key(texts[2]), Sandbox: id.Sandbox(texts[3]),
		Object: texts[4], Member: id.Member(texts[5]), Expires: time.Unix(expires, 0).UTC(),
	}, len(raw) == 0
}
