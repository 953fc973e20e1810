package signer

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"paddock/secrets"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

var example = Claims{
	Purpose: Process, Tenant: id.Tenant("tn" + strings.Repeat("a", 20)), Key: id.Key("ky" + strings.Repeat("b", 20)),
	Sandbox: id.Sandbox("sb" + strings.Repeat("c", 20)), Object: "object",
}

func TestClaimsSurviveTheRoundTrip(t *testing.T) {
	signer := New(secrets.NewKey())
	rapid.Check(t, func(t *rapid.T) {
		claims := example
		claims.Object = string(rapid.SliceOfN(rapid.Byte(), 0, 1024).Draw(t, "object"))
		if rapid.Bool().Draw(t, "expires") {
			claims.Expires = time.Unix(time.Now().Unix()+rapid.Int64Range(3600, 1<<32).Draw(t, "seconds"), 0).UTC()
		}
		token := signer.Sign(claims)
		if got, err := signer.Verify(token, Process); err != nil || got != claims {
			t.Fatalf("Verify = %+v, %v", got, err)
		}
		if url.QueryEscape(token) != token {
			t.Fatalf("%q needs escaping", token)
		}
	})
}

func TestRefusals(t *testing.T) {
	signer := New(secrets.NewKey())
	expect := func(name, token, code string) {
		t.Helper()
		if _, err := signer.Verify(token, Process); !fault.Is(err, fault.Unauthenticated) || fault.From(err).Code != code {
			t.Errorf("%s: got %v, want %s", name, err, code)
		}
	}
	expired, preview, long := example, example, example
	expired.Expires, preview.Purpose, long.Object = time.Now(), "preview", strings.Repeat("x", MaxTokenBytes)
	expect("expired", signer.Sign(expired), "token_expired")
	expect("another purpose", signer.Sign(preview), "invalid_token")
	expect("too long", signer.Sign(long), "invalid_token")
	expect("another signer", New(secrets.NewKey()).Sign(example), "invalid_token")
	token := signer.Sign(example)
	expect("a trailing newline", token+"\n", "invalid_token")
	for i := range len(token) {
		changed := []byte(token)
		changed[i] ^= 1
		expect("a changed byte", string(changed), "invalid_token")
		expect("cut short", token[:i], "invalid_token")
	}
}

func FuzzVerify(f *testing.F) {
	signer := New(secrets.Key{1})
	genuine := signer.Sign(example)
	f.Add(genuine)
	f.Add(string(encode(example)))
	f.Fuzz(func(t *testing.T, token string) {
		if _, err := signer.Verify(token, Process); (err == nil) != (token == genuine) {
			t.Fatalf("Verify(%q): %v", token, err)
		}
		// No mutation passes the signature, so the decoder is also fed directly.
		if claims, ok := decode([]byte(token)); ok {
			if again, ok := decode(encode(claims)); !ok || again != claims {
				t.Fatalf("%+v came back as %+v", claims, again)
			}
		}
	})
}
