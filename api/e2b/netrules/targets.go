package netrules

import (
	"net/netip"
	"strings"

	"paddock/egress/policy"
	"paddock/tenants/fault"
)

type targets struct {
	ranges []netip.Prefix
	names  []policy.HostPattern
}

func parseTargets(field string, entries []string) (t targets, err error) {
	for i, entry := range entries {
		if prefix, ok := parseRange(strings.TrimSpace(entry)); ok {
			t.ranges = append(t.ranges, prefix)
			continue
		}
		name, err := policy.ParseHostPattern(entry)
		if err != nil {
			return t, fault.Invalidf("%s[%d] is no address, range or host name: %v", field, i, err)
		}
		t.names = append(t.names, name)
	}
	return t, nil
}

func parseRange(text string) (netip.Prefix, bool) {
	if text == "*" {
		return everything, true
	}
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	return prefix.Masked(), err == nil
}

// subtract returns ranges that cover just the addresses in from that are in no hole.
func subtract(from, holes []netip.Prefix) ([]netip.Prefix, error) {
	for _, hole := range holes {
		var left []netip.Prefix
		for _, prefix := range from {
			if !prefix.Overlaps(hole) {
				left = append(left, prefix)
				continue
			}
			for bits := prefix.Bits() + 1; bits <= hole.Bits(); bits++ {
				left = append(left, sibling(hole.Addr(), bits))
			}
		}
		if from = left; len(from) > policy.MaxRules {
			return nil, fault.Invalidf("allowOut cuts denyOut into more than %d ranges", policy.MaxRules)
		}
	}
	return from, nil
}

// sibling returns the range of that length which differs from addr's in its last bit.
func sibling(addr netip.Addr, bits int) netip.Prefix {
	raw := addr.AsSlice()
	raw[(bits-1)/8] ^= 0x80 >> ((bits - 1) % 8)
	other, _ := netip.AddrFromSlice(raw)
	return netip.PrefixFrom(other, bits).Masked()
}
