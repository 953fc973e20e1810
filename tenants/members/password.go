package members

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"

	"paddock/tenants/fault"
)

// The length of a password.
const (
	MinPasswordChars = 10
	MaxPasswordBytes = 256
)

const (
	hashesAtOnce = 4
	hashWait     = 10 * time.Second
	saltBytes    = 16
	keyBytes     = 32
	costFormat   = "m=%d,t=%d,p=%d"
	hashPrefix   = "$argon2id$v=19$"
)

// cost is argon2id's parameters. Each hash carries its own, so they can be raised.
type cost struct {
	memoryKiB, passes uint32
	lanes             uint8
}

var currentCost = cost{memoryKiB: 19 << 10, passes: 2, lanes: 1}

func checkPassword(password, email string) error {
	switch {
	case utf8.RuneCountInString(password) < MinPasswordChars:
		return fault.Invalidf("the password needs at least %d characters", MinPasswordChars)
	case len(password) > MaxPasswordBytes:
		return fault.Invalidf("the password is longer than %d bytes", MaxPasswordBytes)
	case strings.EqualFold(password, email), strings.Trim(password, string([]rune(password)[:2])) == "":
		return fault.Invalidf("that password is too easy to guess")
	}
	return nil
}

// newHash checks a new password, and returns the PHC string to store.
func (s *Service) newHash(ctx context.Context, password, email string) (string, error) {
	if err := checkPassword(password, email); err != nil {
		return "", err
	}
	if err := s.Take(ctx, hashesByAccount, email); err != nil {
		return "", err
	}
	salt, c := make([]byte, saltBytes), currentCost
	_, _ = rand.Read(salt) // it never fails
	key, err := s.derive(ctx, password, salt, c)
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf(hashPrefix+costFormat+"$%s$%s", c.memoryKiB, c.passes, c.lanes, encode(salt), encode(key)), err
}

// matches takes as long with no hash as with one, so that timing does not tell who has an account.
func (s *Service) matches(ctx context.Context, password, hash string) (bool, error) {
	c, salt, want := currentCost, make([]byte, saltBytes), []byte(nil)
	if parts := strings.Split(strings.TrimPrefix(hash, hashPrefix), "$"); len(parts) == 3 {
		if _, err := fmt.Sscanf(parts[0], costFormat, &c.memoryKiB, &c.passes, &c.lanes); err != nil {
			return false, fmt.Errorf("a stored password hash is malformed: %w", err)
		}
		salt, _ = base64.RawStdEncoding.DecodeString(parts[1]) // a damaged one matches nothing
		want, _ = base64.RawStdEncoding.DecodeString(parts[2])
	}
	got, err := s.derive(ctx, password, salt, c)
	return err == nil && subtle.ConstantTimeCompare(got, want) == 1, err
}

func (s *Service) derive(ctx context.Context, password string, salt []byte, c cost) ([]byte, error) {
	select {
	case s.hashing <- struct{}{}:
		defer func() { <-s.hashing }()
		return argon2.IDKey([]byte(norm.NFKC.String(password)), salt, c.passes, c.memoryKiB, c.lanes, keyBytes), nil
	case <-time.After(hashWait):
		return nil, fault.New(fault.Unavailable, "busy", "too many people are signing in at once: try again in a moment")
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
