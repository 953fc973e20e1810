package sso

import (
	"crypto/rand"
	"errors"
)

const sealVersion = 1

// seal returns a version byte, a nonce, and the plain text encrypted for one use, which label names.
func (s *Service) seal(plain []byte, label string) []byte {
	nonce := make([]byte, s.config.Sealer.NonceSize())
	_, _ = rand.Read(nonce) // it never fails
	return s.config.Sealer.Seal(append([]byte{sealVersion}, nonce...), nonce, plain, []byte(label))
}

func (s *Service) unseal(sealed []byte, label string) ([]byte, error) {
	header := 1 + s.config.Sealer.NonceSize()
	if len(sealed) < header || sealed[0] != sealVersion {
		return nil, errors.New("a sealed value is in an unknown format")
	}
	return s.config.Sealer.Open(nil, sealed[1:header], sealed[header:], []byte(label))
}
