package sso

import "errors"

const sealVersion = 1

// seal returns a version byte, and the plain text encrypted for one use, which label names.
func (s *Service) seal(plain []byte, label string) []byte {
	return s.config.Sealer.Seal([]byte{sealVersion}, nil, plain, []byte(label))
}

func (s *Service) unseal(sealed []byte, label string) ([]byte, error) {
	if len(sealed) == 0 || sealed[0] != sealVersion {
		return nil, errors.New("a sealed value is in an unknown format")
	}
	return s.config.Sealer.Open(nil, nil, sealed[1:], []byte(label))
}
