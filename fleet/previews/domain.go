package previews

import (
	"errors"
	"net"
	"regexp"
	"strconv"
	"strings"

	"paddock/tenants/id"
)

// Domain is what the host names of sandboxes end in: <port>-<id>.<domain>. The zero Domain has no hosts.
type Domain struct {
	Name string
	Port string // empty is the scheme's
	TLS  bool   // links are https
}

// maxDomainBytes leaves room in a DNS name for one more label.
const maxDomainBytes = 253 - 64

var domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// ParseDomain reads [http://|https://]NAME[:PORT]. With no scheme, tls says which it is.
func ParseDomain(text string, tls bool) (Domain, error) {
	d := Domain{Name: strings.ToLower(text), TLS: tls}
	scheme, rest, hasScheme := strings.Cut(d.Name, "://")
	if hasScheme {
		d.Name, d.TLS = rest, scheme == "https"
	}
	var hasPort bool
	d.Name, d.Port, hasPort = strings.Cut(d.Name, ":")
	if _, ok := parsePort(d.Port); (hasPort && !ok) || (hasScheme && !d.TLS && scheme != "http") || len(d.Name) > maxDomainBytes || !domainName.MatchString(d.Name) {
		return Domain{}, errors.New("must be a DNS name, with a port if it needs one, like sandboxes.example.net:8443")
	}
	return d, nil
}

func parsePort(text string) (uint16, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return uint16(port), err == nil && text[0] != '0'
}

// String returns the domain with its port, as E2B's SDKs take it.
func (d Domain) String() string {
	if d.Port == "" {
		return d.Name
	}
	return d.Name + ":" + d.Port
}

// Host returns the host name of a sandbox's port, with the domain's port.
func (d Domain) Host(sandbox id.Sandbox, port uint16) string {
	return strconv.Itoa(int(port)) + "-" + string(sandbox) + "." + d.String()
}

// URL returns the address of the front page of a sandbox's port.
func (d Domain) URL(sandbox id.Sandbox, port uint16) string {
	if d.TLS {
		return "https://" + d.Host(sandbox, port) + "/"
	}
	return "http://" + d.Host(sandbox, port) + "/"
}

// Parse reads a Host header, whatever its port. If ok, the name is of the form that is kept
// for guests, though no such sandbox need exist, nor its ID be valid.
func (d Domain) Parse(host string) (sandbox id.Sandbox, port uint16, ok bool) {
	label, under := strings.CutSuffix(bareName(host), "."+d.Name)
	portText, sandboxText, _ := strings.Cut(label, "-")
	port, ok = parsePort(portText)
	if d.Name == "" || !under || !ok || sandboxText == "" {
		return "", 0, false
	}
	return id.Sandbox(sandboxText), port, true
}

// Covers reports whether a host is the domain or lies under it, so that a guest's page could set cookies for it.
func (d Domain) Covers(host string) bool {
	return d.Name != "" && strings.HasSuffix("."+bareName(host), "."+d.Name)
}

func bareName(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}
