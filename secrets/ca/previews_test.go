package ca

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"testing"

	"paddock/secrets/local"
)

func TestThePreviewRootLastsAndVouchesOnlyForItsDomain(t *testing.T) {
	store, err := local.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	first, firstErr := OpenPreviews(t.Context(), store, "localhost")
	authority, err := OpenPreviews(t.Context(), store, "localhost")
	if firstErr != nil || err != nil || !bytes.Equal(first.RootPEM(), authority.RootPEM()) {
		t.Fatalf("the root did not last: %v, %v", firstErr, err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(first.RootPEM())
	verify := func(name string) (issueErr, verifyErr error) {
		certificate, err := authority.Certificate(&tls.ClientHelloInfo{ServerName: name})
		if err == nil {
			_, verifyErr = certificate.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name})
		}
		return err, verifyErr
	}
	if issueErr, verifyErr := verify("80-sb1.localhost"); issueErr != nil || verifyErr != nil {
		t.Errorf("its own name: %v, %v", issueErr, verifyErr)
	}
	if issueErr, _ := verify("notlocalhost"); issueErr == nil {
		t.Error("it issued for another name")
	}
	authority.domain = "bank.test" // as whoever stole the key would
	if issueErr, verifyErr := verify("bank.test"); issueErr != nil || verifyErr == nil {
		t.Errorf("another name: %v, %v", issueErr, verifyErr)
	}
}
