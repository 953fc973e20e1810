package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"syscall"

	"paddock/egress/dial"
	"paddock/egress/policy"
	"paddock/egress/spool"
)

// A refusal is a decision against something, as an error.
type refusal struct {
	policy.Decision
	status int
}

func (r *refusal) Error() string { return r.Reason }

func refuse(status int, reason string) *refusal {
	return &refusal{Decision: policy.Refusal(reason), status: status}
}

// A replyError says why the origin's reply cannot be passed on, and quotes none of it.
type replyError string

func (e replyError) Error() string { return string(e) }

// fail notes an error in an entry, and returns the status and the reason to tell
// the guest. An error's own text is never used: it may quote a reply that echoes
// a secret, or name the operator's addresses.
func fail(e *spool.Entry, err error) (status int, reason string) {
	if denied, ok := errors.AsType[*dial.DeniedError](err); ok {
		err = refuse(http.StatusForbidden, denied.Error())
	}
	if r, ok := errors.AsType[*refusal](err); ok {
		decide(e, r.Decision)
		return r.status, r.Reason
	}
	reason = describe(err)
	e.Reason += "; " + reason
	return http.StatusBadGateway, reason
}

func describe(err error) string {
	netErr, isNet := errors.AsType[net.Error](err)
	switch {
	case holds[replyError](err), errors.Is(err, errRulesChanged):
		return err.Error()
	case errors.Is(err, context.Canceled), errors.Is(err, net.ErrClosed):
		return "the connection was closed before the end"
	case dial.IsNotFound(err):
		return "the name has no address"
	case holds[*net.DNSError](err):
		return "the name could not be resolved"
	case holds[x509.HostnameError](err):
		return "the origin's certificate is for another name"
	case holds[x509.UnknownAuthorityError](err):
		return "the origin's certificate is from an unknown authority"
	case holds[*tls.CertificateVerificationError](err):
		return "the origin's certificate has expired or is otherwise invalid"
	case holds[tls.RecordHeaderError](err):
		return "the origin does not speak TLS on this port"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the origin refused the connection"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return "the origin is unreachable"
	case isNet && netErr.Timeout():
		return "the origin did not answer in time"
	}
	return "the exchange broke off, or was malformed"
}

func holds[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
