package envd

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"net/http"
	"strconv"
	"strings"
	"time"

	"paddock/fleet/access"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// The parameters of /files.
const (
	pathParam      = "path"
	userParam      = "username"
	signatureParam = "signature"
	expiryParam    = "signature_expiration"
)

// checkSignature returns who signed a URL. An SDK signs by itself, with a hash of its access
// token, and the URL does not say whose token that is. So each possible one is tried.
func (f *front) checkSignature(r *http.Request, sandbox id.Sandbox) (access.Target, error) {
	query := r.URL.Query()
	if sandbox == "" && !f.SearchSignatures {
		return access.Target{}, fault.Invalidf("a signed URL must be on its sandbox's host name; make it with E2B_SANDBOX_URL unset")
	}
	operation, suffix, expired := "read", "", false
	if r.Method == http.MethodPost {
		operation = "write"
	}
	if query.Has(expiryParam) {
		expiry, err := strconv.ParseInt(query.Get(expiryParam), 10, 64)
		if err != nil {
			return access.Target{}, fault.Invalidf("%s must be a time in Unix seconds", expiryParam)
		}
		suffix, expired = ":"+strconv.FormatInt(expiry, 10), expiry < time.Now().Unix()
	}
	invalid := fault.New(fault.Unauthenticated, "invalid_signature", "invalid signature")
	// Otherwise the signed text could be split in two ways.
	if strings.Contains(query.Get(userParam), ":") {
		return access.Target{}, invalid
	}
	holders, err := f.Access.Holders(r.Context(), sandbox)
	if err != nil {
		return access.Target{}, err
	}
	prefix := sha256.New()
	prefix.Write([]byte(query.Get(pathParam) + ":" + operation + ":" + query.Get(userParam) + ":"))
	// A + that nobody escaped has become a space.
	given := []byte(strings.ReplaceAll(query.Get(signatureParam), " ", "+"))
	for _, holder := range holders {
		digest, err := prefix.(hash.Cloner).Clone()
		if err != nil {
			return access.Target{}, err
		}
		digest.Write([]byte(AccessToken(f.Signer, tenants.Caller{Tenant: holder.Tenant, Key: holder.Key}, holder.Sandbox) + suffix))
		if subtle.ConstantTimeCompare(given, []byte("v1_"+base64.RawStdEncoding.EncodeToString(digest.Sum(nil)))) == 0 {
			continue
		}
		if expired {
			return access.Target{}, fault.New(fault.Unauthenticated, "signature_expired", "signature is already expired")
		}
		caller, err := f.Standing.Live(r.Context(), holder.Key, "")
		return access.Target{Caller: caller, Sandbox: holder.Sandbox}, err
	}
	return access.Target{}, invalid
}
