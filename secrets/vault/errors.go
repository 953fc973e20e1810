package vault

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/vault/api"

	"paddock/secrets"
	"paddock/tenants/fault"
)

// status returns the HTTP status with which Vault refused a call, or 0.
func status(err error) int {
	if refusal, ok := errors.AsType[*api.ResponseError](err); ok {
		return refusal.StatusCode
	}
	return 0
}

// says reports whether Vault's refusal holds text. Vault has no error codes.
func says(err error, text string) bool {
	refusal, ok := errors.AsType[*api.ResponseError](err)
	return ok && slices.ContainsFunc(refusal.Errors, func(line string) bool { return strings.Contains(line, text) })
}

// outage reports whether err means that Vault cannot serve anyone just now.
func outage(err error) bool {
	code := status(err)
	return code == 0 || code == http.StatusTooManyRequests || code > http.StatusInternalServerError
}

// unavailable is the fault for a failed call. Tenants read its message, so
// addresses and paths stay in the cause.
func unavailable(err error) error {
	why := "refused the request"
	switch {
	case says(err, "Vault is sealed"):
		why = "is sealed"
	case errors.Is(err, context.DeadlineExceeded):
		why = "did not answer in time"
	case status(err) == 0:
		why = "cannot be reached"
	case outage(err):
		why = "is not ready"
	}
	return fault.New(fault.Unavailable, secrets.CodeUnavailable, "the secret store is unavailable: Vault %s", why).Because(err)
}
