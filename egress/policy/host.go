package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxHostBytes  = 253
	maxLabelBytes = 63
)

var errNumericHost = errors.New("a host name cannot end in a number")

// ParseHost returns the one spelling of a host name: lower-case ASCII with no
// final dot. It refuses whatever two programs might read differently, numeric
// addresses in any notation included.
func ParseHost(text string) (string, error) {
	name := strings.TrimSuffix(text, ".")
	if name == "" || len(name) > maxHostBytes {
		return "", fmt.Errorf("a host name has 1 to %d characters", maxHostBytes)
	}
	for i := range len(name) {
		if c := name[i]; !isAlphanumeric(c) && c != '-' && c != '_' && c != '.' {
			r, _ := utf8.DecodeRuneInString(name[i:])
			return "", fmt.Errorf("a host name cannot hold %+q", r)
		}
	}
	name = strings.ToLower(name)
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabelBytes || label[0] == '-' {
			return "", fmt.Errorf("each part of a host name has 1 to %d characters, and does not start with a hyphen", maxLabelBytes)
		}
		last = label
	}
	digits := "0123456789"
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		last, digits = hex, "0123456789abcdef"
	}
	if strings.Trim(last, digits) == "" {
		return "", errNumericHost
	}
	return name, nil
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// A Target is where a guest wants to go: a name from ParseHost, or else an address.
type Target struct {
	Name string
	Addr netip.Addr
	Port uint16
}

// Host returns the name, or else the address.
func (t Target) Host() string {
	if t.Name != "" {
		return t.Name
	}
	return t.Addr.String()
}

// ParseAuthority reads a Host header or the like: a name or a dotted IPv4
// address, and perhaps a port.
func ParseAuthority(text string, defaultPort uint16) (Target, error) {
	host, port, err := cutPort(text)
	if err != nil {
		return Target{}, err
	}
	t := Target{Port: defaultPort}
	if port != 0 {
		t.Port = port
	}
	if t.Name, err = ParseHost(host); errors.Is(err, errNumericHost) {
		if t.Addr, _ = netip.ParseAddr(host); t.Addr.IsValid() {
			return t, nil
		}
	}
	return t, err
}

func cutPort(text string) (host string, port uint16, err error) {
	host, portText, found := strings.Cut(text, ":")
	if !found {
		return host, 0, nil
	}
	n, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || portText[0] == '0' {
		return "", 0, errors.New("a port is a number from 1 to 65535")
	}
	return host, uint16(n), nil
}

// A HostPattern is a name, or "*.name" for every name at any depth below it.
// The zero value matches nothing.
type HostPattern struct{ text string }

// ParseHostPattern reads a pattern as people write it: in any case, with a final
// dot, in Unicode, or as a URL with neither port nor path.
func ParseHostPattern(text string) (HostPattern, error) {
	pattern, port, err := parseWrittenHost(text)
	if err == nil && port != 0 {
		return HostPattern{}, fmt.Errorf("write %q, without a port", pattern)
	}
	return pattern, err
}

var international = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false))

// parseWrittenHost never quotes a URL, which may hold a credential.
func parseWrittenHost(text string) (HostPattern, uint16, error) {
	text = strings.TrimSpace(text)
	if _, rest, ok := strings.Cut(text, "://"); ok {
		text = rest
	}
	text = strings.TrimSuffix(text, "/")
	_, notAddr := netip.ParseAddr(strings.Trim(text, "[]"))
	_, notPrefix := netip.ParsePrefix(text)
	_, notAddrPort := netip.ParseAddrPort(text)
	switch {
	case notAddr == nil || notPrefix == nil || notAddrPort == nil:
		return HostPattern{}, 0, errors.New(`this is an address, not a host name; a rule takes addresses in "cidr"`)
	case strings.ContainsAny(text, "/?#"):
		return HostPattern{}, 0, errors.New(`write the host name alone, such as "api.example.com"; a rule takes paths in "paths"`)
	case strings.Contains(text, "@"):
		return HostPattern{}, 0, errors.New(`write the host name alone; a rule takes credentials in "basic_auth"`)
	case text == "*":
		return HostPattern{}, 0, errors.New(`"*" is no host; a profile covers every host with its "default"`)
	}
	text, port, err := cutPort(text)
	if err != nil {
		return HostPattern{}, 0, err
	}
	name, wildcard := strings.CutPrefix(text, "*.")
	if strings.Contains(name, "*") || strings.HasPrefix(name, ".") {
		return HostPattern{}, 0, errors.New(`a wildcard is a whole first part, as in "*.example.com"`)
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		if name, err = international.ToASCII(name); err != nil {
			return HostPattern{}, 0, errors.New("this is not a valid international host name")
		}
	}
	if name, err = ParseHost(name); err != nil {
		return HostPattern{}, 0, err
	}
	if wildcard {
		name = "*." + name
	}
	return HostPattern{name}, port, nil
}

func (p HostPattern) String() string { return p.text }

// Match reports whether the pattern covers a name, in any spelling that ParseHost takes.
func (p HostPattern) Match(host string) bool {
	name, err := ParseHost(host)
	return err == nil && p.Covers(HostPattern{name})
}

// Covers reports whether p matches every name that other does.
func (p HostPattern) Covers(other HostPattern) bool {
	if suffix, ok := strings.CutPrefix(p.text, "*"); ok {
		return strings.HasSuffix(other.text, suffix)
	}
	return p.text != "" && p == other
}
