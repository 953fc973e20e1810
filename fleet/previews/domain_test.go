package previews

import (
	"strings"
	"testing"
)

func TestParseDomain(t *testing.T) {
	for text, want := range map[string]string{
		"Sandboxes.Example.net": "https://80-sb1.sandboxes.example.net/", "http://localhost:7480": "http://80-sb1.localhost:7480/",
		"": "", "*.example.net": "", "example.net/": "", "example.net:": "", "example.net:0": "", "example.net:65536": "", ".example.net": "",
		"ftp://example.net": "", "127.0.0.1": "", "[::1]:80": "", "a b.net": "", "é.net": "", strings.Repeat("a.", 95) + "net": "",
	} {
		domain, err := ParseDomain(text, true)
		if (err != nil) != (want == "") || err == nil && domain.URL("sb1", 80) != want {
			t.Errorf("%q gives %+v, %v; want %q", text, domain, err, want)
		}
	}
}

func TestHostsOfGuests(t *testing.T) {
	domain := Domain{Name: "example.net", Port: "8443"}
	for host, want := range map[string]uint16{
		"3000-sb1.example.net": 3000, "3000-SB1.Example.NET.:8443": 3000, "65535-sb1.example.net:1": 65535,
		"example.net": 0, "api.example.net": 0, "3000-sb1.notexample.net": 0, "3000-sb1.example.net.evil.test": 0,
		"0-sb1.example.net": 0, "03000-sb1.example.net": 0, "+80-sb1.example.net": 0, "65536-sb1.example.net": 0, "80-.example.net": 0,
	} {
		if sandbox, port, ok := domain.Parse(host); port != want || ok != (want != 0) || ok && sandbox != "sb1" {
			t.Errorf("%q is %q, %d, %v", host, sandbox, port, ok)
		}
	}
	if _, _, ok := (Domain{}).Parse("80-sb1.."); ok {
		t.Error("no domain has a host")
	}
}

func FuzzHostsRoundTrip(f *testing.F) {
	f.Add("3000-sb1.example.net:80")
	f.Fuzz(func(t *testing.T, host string) {
		domain := Domain{Name: "example.net"}
		if sandbox, port, ok := domain.Parse(host); ok && domain.Host(sandbox, port) != bareName(host) {
			t.Errorf("%q is taken for %q", host, domain.Host(sandbox, port))
		}
	})
}
