package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestSentBytesAreThoseThatReachOrigins(t *testing.T) {
	const size = 100_000
	r := newRig(t, database)
	r.serveTCP(5432, greetAndEcho)
	converse(t, r.connect(public+":5432"))
	r.logged("tcp allow db.test:5432")
	equal(t, "after a relay", r.SentBytes(), int64(len("ping\n")))

	r.handle(func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		_, _ = io.WriteString(w, strings.Repeat("y", size))
	})
	r.want(do(r.client(false), http.MethodPost, "https://evil.test/", "x"), http.StatusForbidden)
	equal(t, "after a refusal", r.SentBytes(), int64(len("ping\n")))
	r.want(do(r.client(false), http.MethodPost, "https://api.test/", strings.Repeat("x", size)), http.StatusOK)
	if sent := r.SentBytes(); sent < size || sent > size+size/10 {
		t.Errorf("an upload of %d bytes counts as %d", size, sent)
	}
}
