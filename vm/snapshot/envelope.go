package snapshot

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A manifest is sealed in segments, so that it can be opened as a stream.
const (
	manifestMagic = "PDKSNAP"
	formatVersion = 1

	saltSize     = 32
	keyCheckSize = 8
	envelopeSize = len(manifestMagic) + 1 + saltSize + keyCheckSize
	segmentSize  = 64 << 10 // every segment but the last, which is shorter and may be empty
)

// keyCheck lets a reader tell a wrong key from damage.
func keyCheck(key Key, salt []byte) []byte {
	return derive(key, salt, "manifest key check")[:keyCheckSize]
}

func segmentNonce(number uint64, last bool) []byte {
	nonce := make([]byte, nonceSize)
	binary.LittleEndian.PutUint64(nonce, number)
	if last {
		nonce[nonceSize-1] = 1
	}
	return nonce
}

// sealManifest seals size bytes of plain, into buf if they fit.
func sealManifest(buf []byte, key Key, plain io.Reader, size int) ([]byte, error) {
	total := envelopeSize + size + (size/segmentSize+1)*tagSize
	if total > maxManifestBytes {
		return nil, fmt.Errorf("the manifest would have %d bytes, over the limit of %d", total, maxManifestBytes)
	}
	salt := make([]byte, saltSize)
	rand.Read(salt)
	envelope := slices.Concat([]byte(manifestMagic), []byte{formatVersion}, salt, keyCheck(key, salt))
	aead := deriveCipher(key, salt, "manifest cipher")

	out := append(slices.Grow(buf[:0], total), envelope...)
	for number := uint64(0); ; number++ {
		segment := out[len(out) : len(out)+min(size, segmentSize)]
		if _, err := io.ReadFull(plain, segment); err != nil {
			return nil, err
		}
		last := len(segment) < segmentSize
		out = aead.Seal(out, segmentNonce(number, last), segment, envelope)
		if size -= len(segment); last {
			return out, nil
		}
	}
}

// unsealManifest writes a manifest's plain bytes, which are whole only if it
// succeeds. buf must hold a sealed segment.
func unsealManifest(plain io.Writer, key Key, sealed io.Reader, buf []byte) error {
	sealed = io.LimitReader(sealed, maxManifestBytes)
	envelope, err := readUpTo(sealed, make([]byte, envelopeSize))
	if err != nil {
		return err
	}
	salt, err := checkEnvelope(envelope, key)
	if err != nil {
		return err
	}
	aead := deriveCipher(key, salt, "manifest cipher")
	for number := uint64(0); ; number++ {
		segment, err := readUpTo(sealed, buf[:segmentSize+tagSize])
		if err != nil {
			return err
		}
		last := len(segment) < segmentSize+tagSize
		segment, err = aead.Open(segment[:0], segmentNonce(number, last), segment, envelope)
		if err != nil {
			return corruptf("it is damaged or cut short in segment %d", number)
		}
		if _, err := plain.Write(segment); err != nil || last {
			return err
		}
	}
}

func checkEnvelope(envelope []byte, key Key) (salt []byte, err error) {
	rest, ok := bytes.CutPrefix(envelope, []byte(manifestMagic))
	if !ok || len(envelope) < envelopeSize {
		return nil, corruptf("it does not start as a manifest does")
	}
	version, salt, check := rest[0], rest[1:1+saltSize], rest[1+saltSize:]
	if version != formatVersion {
		return nil, corruptf("it has format version %d, and this release reads version %d", version, formatVersion)
	}
	if !bytes.Equal(check, keyCheck(key, salt)) {
		return nil, corruptf("it was sealed under another key, or its start is damaged")
	}
	return salt, nil
}

// readUpTo fills buf, or as much of it as r has left. Unlike io.ReadFull, it
// keeps an object that ends early apart from a connection that does.
func readUpTo(r io.Reader, buf []byte) ([]byte, error) {
	filled := 0
	for filled < len(buf) {
		n, err := r.Read(buf[filled:])
		filled += n
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return buf[:filled], nil
}
