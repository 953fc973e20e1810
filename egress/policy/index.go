package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// anyPort stands for every port in a deny rule or one with AllPorts, and for no port in particular in a look-up.
const anyPort = 0

var defaultPorts = []int{80, 443}

// A rule is a Rule made ready for decisions.
type rule struct {
	order   int
	label   string // such as "allow[2]"
	reason  string
	mode    string
	methods []string
	inject  *Injection
}

func earlier(a, b *rule) *rule {
	if a == nil || b != nil && b.order < a.order {
		return b
	}
	return a
}

// A bucket holds the rules of one list for one host pattern or range, on one port.
type bucket struct {
	first  *rule
	whole  *rule              // the first with neither methods nor paths
	byPath map[string][]*rule // by their reading of the path; "" holds those for all paths
	// pathRules has the first rule with paths for each method, and under "" for all methods.
	pathRules map[string]*rule
	longest   int // of the keys in byPath
}

type portBuckets map[uint16]*bucket

// An index finds the rules of one list in a time that depends on the depth of
// the name and path that are asked about, and not on the number of rules.
type index struct {
	deny    bool
	names   map[string]portBuckets // a wildcard's key starts with its dot
	ranges  map[netip.Prefix]portBuckets
	lengths []int // the prefix lengths in ranges
}

func newIndex(field, owner string, rules []Rule, deny bool) *index {
	x := &index{deny: deny, names: map[string]portBuckets{}, ranges: map[netip.Prefix]portBuckets{}}
	verb := "allowed"
	if deny {
		verb = "denied"
	}
	for i, r := range rules {
		compiled := &rule{
			order: i, label: item(field, i), reason: verb + " by " + owner + " rule for " + r.Host + r.CIDR,
			mode: r.mode(), methods: r.Methods, inject: newInjection(r),
		}
		buckets := x.bucketsOf(r)
		for _, port := range portsOf(r, deny) {
			if buckets[uint16(port)] == nil {
				buckets[uint16(port)] = &bucket{first: compiled, byPath: map[string][]*rule{}}
			}
			buckets[uint16(port)].add(compiled, r, deny)
		}
		if !deny && r.Host != "" && buckets[anyPort] == nil { // only names are looked up
			buckets[anyPort] = &bucket{first: compiled}
		}
	}
	return x
}

func portsOf(r Rule, deny bool) []int {
	switch {
	case len(r.Ports) > 0:
		return r.Ports
	case deny, r.AllPorts:
		return []int{anyPort}
	}
	return defaultPorts
}

func (x *index) bucketsOf(r Rule) portBuckets {
	if r.Host != "" {
		key := strings.TrimPrefix(r.Host, "*")
		if x.names[key] == nil {
			x.names[key] = portBuckets{}
		}
		return x.names[key]
	}
	prefix := netip.MustParsePrefix(r.CIDR)
	if x.ranges[prefix] == nil {
		x.ranges[prefix] = portBuckets{}
	}
	if !slices.Contains(x.lengths, prefix.Bits()) {
		x.lengths = append(x.lengths, prefix.Bits())
	}
	return x.ranges[prefix]
}

func (b *bucket) add(compiled *rule, r Rule, deny bool) {
	if !r.limitsRequests() {
		b.whole = earlier(b.whole, compiled)
	}
	keys := []string{""}
	if len(r.Paths) > 0 {
		keys = nil
		for _, written := range r.Paths {
			p, _ := parsePath(written)
			keys = append(keys, p.reading(deny))
		}
		if b.pathRules == nil {
			b.pathRules = map[string]*rule{}
		}
		for _, method := range orAll(r.Methods) {
			b.pathRules[method] = earlier(b.pathRules[method], compiled)
		}
	}
	for _, key := range keys {
		b.byPath[key] = append(b.byPath[key], compiled)
		b.longest = max(b.longest, len(key))
	}
}

// orAll spells an empty list, which covers everything, as one empty item.
func orAll(list []string) []string {
	if len(list) == 0 {
		return []string{""}
	}
	return list
}

func (p path) reading(deny bool) string {
	if deny {
		return p.loose
	}
	return p.exact
}

// each visits the buckets that cover a target.
func (x *index) each(t Target, visit func(*bucket)) {
	onPort := func(buckets portBuckets) {
		if b := buckets[t.Port]; b != nil {
			visit(b)
		}
		if b := buckets[anyPort]; b != nil && (x.deny || t.Name == "") && t.Port != anyPort {
			visit(b)
		}
	}
	if t.Name == "" {
		for _, bits := range x.lengths {
			if prefix, err := t.Addr.Prefix(bits); err == nil {
				onPort(x.ranges[prefix])
			}
		}
		return
	}
	for key := t.Name; len(x.names) > 0; {
		onPort(x.names[key])
		dot := strings.IndexByte(key[1:], '.')
		if dot < 0 {
			return
		}
		key = key[1+dot:]
	}
}

// connection returns the first rule that covers a target, and the first that
// covers every request to it.
func (x *index) connection(t Target) (first, whole *rule) {
	x.each(t, func(b *bucket) { first, whole = earlier(first, b.first), earlier(whole, b.whole) })
	return first, whole
}

// request returns the first rule that covers a request. A path that could not be
// read matches every deny rule with paths, and no such allow rule.
func (x *index) request(t Target, method string, p path, unreadable bool) (match *rule) {
	reading := p.reading(x.deny)
	x.each(t, func(b *bucket) {
		if unreadable && x.deny {
			match = earlier(match, earlier(b.pathRules[""], b.pathRules[method]))
		}
		for end := 0; end <= min(len(reading), b.longest); end++ {
			if end < len(reading) && reading[end] != '/' {
				continue
			}
			for _, r := range b.byPath[reading[:end]] {
				if len(r.methods) == 0 || slices.Contains(r.methods, method) {
					match = earlier(match, r)
					break
				}
			}
		}
	})
	return match
}
