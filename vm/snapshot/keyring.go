package snapshot

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"hash"

	"golang.org/x/crypto/chacha20poly1305"
)

// keyID says in a manifest which key a pack is under, and gives nothing of it away.
type keyID [8]byte

// chunkHash identifies a chunk's plain bytes under one key.
type chunkHash [16]byte

// derive returns the sub-key of key for one purpose.
func derive(key Key, salt []byte, purpose string) []byte {
	out, err := hkdf.Key(sha256.New, key[:], salt, "paddock snapshot v1 "+purpose, 32)
	if err != nil {
		panic(err) // only for a length that HKDF cannot give
	}
	return out
}

func deriveCipher(key Key, salt []byte, purpose string) cipher.AEAD {
	aead, err := chacha20poly1305.NewX(derive(key, salt, purpose))
	if err != nil {
		panic(err) // only for a key of the wrong length
	}
	return aead
}

// chunkKey holds the sub-keys for chunks. It serves one goroutine.
type chunkKey struct {
	id   keyID
	aead cipher.AEAD
	mac  hash.Hash
	buf  [sha256.Size]byte // keeps hashing free of allocations
}

func newChunkKey(key Key) *chunkKey {
	return &chunkKey{
		id:   keyID(derive(key, nil, "key id")),
		aead: deriveCipher(key, nil, "chunk cipher"),
		mac:  hmac.New(sha256.New, derive(key, nil, "chunk hash")),
	}
}

// hash keys a chunk's digest rather than its bytes, so that one pass over a
// chunk finds it among both a tenant's chunks and the platform's.
func (k *chunkKey) hash(digest [sha256.Size]byte) chunkHash {
	k.buf = digest
	k.mac.Reset()
	k.mac.Write(k.buf[:])
	return chunkHash(k.mac.Sum(k.buf[:0]))
}

// keyring is Keys, derived. It serves one goroutine.
type keyring struct{ own, platform *chunkKey }

func newKeyring(keys Keys) keyring {
	return keyring{own: newChunkKey(keys.Own), platform: newChunkKey(keys.Platform)}
}

// find returns the key with an ID, or nil.
func (r keyring) find(id keyID) *chunkKey {
	switch id {
	case r.own.id:
		return r.own
	case r.platform.id:
		return r.platform
	}
	return nil
}

func (k Keys) check() error {
	if k.Own == (Key{}) || k.Platform == (Key{}) {
		return errors.New("both the own and the platform snapshot key must be set")
	}
	return nil
}
