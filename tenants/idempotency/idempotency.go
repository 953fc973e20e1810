// Package idempotency lets a caller repeat a request without repeating its
// effect. A key is claimed in the transaction that makes the change, so the two
// commit or vanish together.
package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency/internal/queries"
)

// The limits.
const (
	Lifetime      = 24 * time.Hour
	MaxKeyBytes   = 255
	MaxReplyBytes = 16 << 20

	pruneBatch = 500
)

// Key is an Idempotency-Key with a fingerprint of the request that carried it.
// The zero Key means that there was none; functions given it make no query.
type Key struct {
	name        string
	fingerprint [sha256.Size]byte
	about       string
}

// NewKey checks an Idempotency-Key header and binds it to the parts of its
// request: the method, the path and the body. No header gives the zero Key.
func NewKey(header string, request ...[]byte) (Key, error) {
	if header == "" {
		return Key{}, nil
	}
	if len(header) > MaxKeyBytes || strings.ContainsFunc(header, func(r rune) bool { return r < ' ' || r > '~' }) {
		return Key{}, fault.New(fault.Invalid, "invalid_idempotency_key",
			"Idempotency-Key must be at most %d printable ASCII characters", MaxKeyBytes)
	}
	hash := sha256.New()
	for _, part := range request {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write(part)
	}
	return Key{name: header, fingerprint: [sha256.Size]byte(hash.Sum(nil))}, nil
}

// IsZero reports whether the request had no key.
func (k Key) IsZero() bool { return k.name == "" }

// About returns k marked with the subject whose data the request is about.
// Claim and SaveReply record the mark, for ForgetSubject. A bound caller's keys
// need none.
func (k Key) About(subject string) Key {
	k.about = subject
	return k
}

// Claimed is the result of a claim.
type Claimed struct {
	Ref    string // the ref of the first claim
	Replay bool   // an earlier request holds the key: do not act again
	Reply  []byte // on a replay, what SaveReply stored; nil if nothing yet
}

// Claim takes key for the caller's tenant and subject, and records ref, the ID
// of what the request is about to make. While another transaction holds the
// key, it waits for that to end; so make it the first lock of tx. A key that was
// used for another request is a Conflict fault.
func Claim(ctx context.Context, tx pgx.Tx, caller tenants.Caller, key Key, ref string) (Claimed, error) {
	if key.IsZero() {
		return Claimed{Ref: ref}, nil
	}
	q := queries.New(tx)
	taken, err := q.Claim(ctx, queries.ClaimParams{
		TenantID: caller.Tenant, Subject: caller.Subject, Key: key.name, Fingerprint: key.fingerprint[:],
		Ref: ref, About: cmp.Or(caller.Subject, key.about), Seconds: Lifetime.Seconds(),
	})
	if err != nil {
		return Claimed{}, fmt.Errorf("claiming an idempotency key: %w", err)
	}
	if taken == 1 {
		return Claimed{Ref: ref}, nil
	}
	first, err := q.Get(ctx, queries.GetParams{TenantID: caller.Tenant, Subject: caller.Subject, Key: key.name})
	switch {
	case err != nil:
		return Claimed{}, fmt.Errorf("reading an idempotency key: %w", err)
	case !bytes.Equal(first.Fingerprint, key.fingerprint[:]):
		return Claimed{}, fault.New(fault.Conflict, "idempotency_key_reused",
			"this Idempotency-Key was already used for a different request")
	case first.Erased:
		return Claimed{}, fault.New(fault.Conflict, "idempotency_reply_erased",
			"the request with this Idempotency-Key was carried out, and its subject has since been erased")
	}
	return Claimed{Ref: first.Ref, Replay: true, Reply: first.Reply}, nil
}

// SaveReply stores the reply for replays of a claimed key, in the claim's
// transaction or a later one. It is stored as given, so seal any secret in it.
func SaveReply(ctx context.Context, tx pgx.Tx, caller tenants.Caller, key Key, reply []byte) error {
	if key.IsZero() {
		return nil
	}
	if len(reply) > MaxReplyBytes {
		return fault.New(fault.TooLarge, "reply_too_large",
			"the reply is %d bytes, and at most %d can be kept for an Idempotency-Key", len(reply), MaxReplyBytes)
	}
	if reply == nil {
		reply = []byte{} // NULL would mean "nothing yet"
	}
	return queries.New(tx).SaveReply(ctx, queries.SaveReplyParams{
		TenantID: caller.Tenant, Subject: caller.Subject, Key: key.name, Fingerprint: key.fingerprint[:],
		Reply: reply, About: cmp.Or(caller.Subject, key.about),
	})
}

// Release gives up a committed claim that has no reply, so that the request can
// be tried again. Call it only when the request is known to have had no effect.
func Release(ctx context.Context, tx pgx.Tx, caller tenants.Caller, key Key) error {
	if key.IsZero() {
		return nil
	}
	return queries.New(tx).Release(ctx, queries.ReleaseParams{
		TenantID: caller.Tenant, Subject: caller.Subject, Key: key.name, Fingerprint: key.fingerprint[:],
	})
}

// ForgetSubject drops the refs and replies that are about a subject. Their keys
// stay claimed, so that a late retry is refused rather than carried out again.
// To reach all of them, tx must not be confined to a subject.
func ForgetSubject(ctx context.Context, tx pgx.Tx, tenant id.Tenant, subject string) error {
	return queries.New(tx).ForgetSubject(ctx, queries.ForgetSubjectParams{TenantID: tenant, About: subject})
}

// Prune deletes every tenant's expired keys, in short transactions, and returns
// how many.
func Prune(ctx context.Context, database *db.DB) (int64, error) {
	var total int64
	for {
		deleted, err := queries.New(database.System()).Prune(ctx, pruneBatch)
		total += deleted
		if err != nil || deleted < pruneBatch {
			return total, err
		}
	}
}
