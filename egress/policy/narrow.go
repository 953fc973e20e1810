package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"paddock/tenants/fault"
)

// maxNarrowingSteps bounds the comparisons that Narrows makes.
const maxNarrowingSteps = 10_000_000

// Narrows returns nil if own allows nothing that parent refuses, and injects
// nothing into a request that parent would not. Otherwise it returns a
// *fault.Error with the reason. It compares rule with rule, so it may refuse
// rules that are narrow only when several are taken together.
func Narrows(own, parent Profile) error {
	own, err := Normalize(own)
	if err != nil {
		return err
	}
	if parent, err = Normalize(parent); err != nil {
		return err
	}
	n := narrowing{
		ownAllow: scopes(own.Allow, false), ownDeny: scopes(own.Deny, true),
		allow: scopes(parent.Allow, false), deny: scopes(parent.Deny, true), open: parent.Default == DefaultAllow,
	}
	if own.ReportOnly && !parent.ReportOnly {
		return wider("report_only", "the profile enforces its rules")
	}
	if own.Default == DefaultAllow {
		if !n.open {
			return wider("default", "the profile denies by default")
		}
		if reason := n.denial(scope{}); reason != "" {
			return wider("default", reason)
		}
	}
	for i, s := range n.ownAllow {
		for part := range s.parts {
			if reason := cmp.Or(n.denial(part), n.uncovered(part, i)); reason != "" {
				return wider(item("allow", i), reason)
			}
			if n.steps > maxNarrowingSteps {
				return wider(item("allow", i), "there are too many rules to compare")
			}
		}
		if reason := n.resolvable(s); reason != "" {
			return wider(item("allow", i), reason)
		}
	}
	return nil
}

func wider(field, reason string) error {
	return fault.New(fault.Forbidden, "egress_not_narrower", "%s asks for more than the profile gives: %s", field, reason)
}

// A scope is the traffic that a rule covers. Each empty field covers everything.
type scope struct {
	host    HostPattern
	cidr    netip.Prefix
	ports   []int
	methods []string
	paths   []path
	deny    bool // its paths are read loosely
	mode    string
	inject  *Injection
}

func scopes(rules []Rule, deny bool) []scope {
	var out []scope
	for _, r := range rules {
		s := scope{host: HostPattern{r.Host}, ports: r.Ports, methods: r.Methods, deny: deny, mode: r.mode(), inject: newInjection(r)}
		s.cidr, _ = netip.ParsePrefix(r.CIDR)
		if !deny && !r.AllPorts {
			s.ports = portsOf(r, false)
		}
		for _, written := range r.Paths {
			p, _ := parsePath(written)
			s.paths = append(s.paths, p)
		}
		if !deny && slices.Contains(s.paths, path{}) {
			s.paths = nil
		}
		out = append(out, s)
	}
	return out
}

// parts yields s one port, method and path at a time.
func (s scope) parts(yield func(scope) bool) {
	part := s
	for _, part.ports = range singly(s.ports) {
		for _, part.methods = range singly(s.methods) {
			for _, part.paths = range singly(s.paths) {
				if !yield(part) {
					return
				}
			}
		}
	}
}

func singly[T any](list []T) [][]T {
	if len(list) == 0 {
		return [][]T{nil}
	}
	return slices.Collect(slices.Chunk(list, 1))
}

func (s scope) String() string {
	where := s.host.String()
	if s.cidr.IsValid() {
		where = s.cidr.String()
	}
	if len(s.ports) == 0 {
		return "every port of " + where
	}
	where = fmt.Sprintf("%s:%d", where, s.ports[0])
	if len(s.paths) > 0 {
		where += s.paths[0].exact
	}
	return cmp.Or(strings.Join(s.methods, ""), "every method") + " on " + where
}

func (s scope) coversTarget(o scope) bool {
	if s.cidr.IsValid() {
		return s.cidr.Overlaps(o.cidr) && s.cidr.Bits() <= o.cidr.Bits()
	}
	return s.host == HostPattern{} || s.host.Covers(o.host)
}

func (s scope) covers(o scope) bool {
	return s.coversTarget(o) && includes(s.ports, o.ports, equal) && includes(s.methods, o.methods, equal) &&
		includes(s.paths, o.paths, func(outer, inner path) bool {
			return (s.deny || !o.deny) && under(inner.reading(s.deny), outer.reading(s.deny))
		})
}

func equal[T comparable](a, b T) bool { return a == b }

func includes[T any](outer, inner []T, holds func(outer, inner T) bool) bool {
	if len(outer) == 0 || len(inner) == 0 {
		return len(outer) == 0
	}
	for _, i := range inner {
		if !slices.ContainsFunc(outer, func(o T) bool { return holds(o, i) }) {
			return false
		}
	}
	return true
}

// overlap returns a scope that holds at least all that s and o share.
func (s scope) overlap(o scope) (shared scope, ok bool) {
	switch {
	case s.coversTarget(o), o.deny && o.cidr.IsValid() && !s.cidr.IsValid(): // any name may resolve into a denied range
		shared.host, shared.cidr = o.host, o.cidr
	case o.coversTarget(s):
		shared.host, shared.cidr = s.host, s.cidr
	default:
		return scope{}, false
	}
	var ports, methods, paths bool
	shared.deny = o.deny
	shared.ports, ports = common(s.ports, o.ports, equal)
	shared.methods, methods = common(s.methods, o.methods, equal)
	shared.paths, paths = common(s.paths, o.paths, func(outer, inner path) bool {
		return under(inner.reading(o.deny), outer.reading(o.deny))
	})
	return shared, ports && methods && paths
}

func common[T any](a, b []T, holds func(outer, inner T) bool) ([]T, bool) {
	if len(a) == 0 || len(b) == 0 {
		return slices.Concat(a, b), true
	}
	var shared []T
	for _, x := range a {
		for _, y := range b {
			if holds(x, y) {
				shared = append(shared, y)
			} else if holds(y, x) {
				shared = append(shared, x)
			}
		}
	}
	return shared, len(shared) > 0
}

type narrowing struct {
	ownAllow, ownDeny []scope
	allow, deny       []scope // the parent's
	open              bool
	steps             int
}

func (n *narrowing) anyCovers(list []scope, s scope) bool {
	return slices.ContainsFunc(list, func(outer scope) bool {
		n.steps += 1 + len(outer.paths)*len(s.paths)
		return n.steps <= maxNarrowingSteps && outer.covers(s)
	})
}

// denial gives a reason if the parent denies some of s, and the own rules do not.
func (n *narrowing) denial(s scope) string {
	n.steps += len(n.deny)
	for i, d := range n.deny {
		if shared, ok := s.overlap(d); ok && !n.anyCovers(n.ownDeny, shared) {
			return repeatDenial(i)
		}
	}
	return ""
}

// resolvable gives a reason if s lets a name be looked up that the parent does
// not, which it may do even though deny rules leave it no request.
func (n *narrowing) resolvable(s scope) string {
	names := scope{host: s.host}
	if s.cidr.IsValid() || n.anyCovers(n.ownDeny, names) {
		return ""
	}
	if !n.open && !slices.ContainsFunc(n.allow, func(a scope) bool { return a.coversTarget(names) }) {
		return fmt.Sprintf("the profile does not allow %v", s.host)
	}
	for i, d := range n.deny {
		whole := !d.cidr.IsValid() && len(d.ports)+len(d.methods)+len(d.paths) == 0
		if shared, ok := names.overlap(d); ok && whole && !n.anyCovers(n.ownDeny, shared) {
			return repeatDenial(i)
		}
	}
	return ""
}

func repeatDenial(i int) string {
	return fmt.Sprintf(`the profile's deny[%d] refuses part of it; repeat that rule under "deny"`, i)
}

// uncovered gives a reason unless the parent treats all of s, a part of the own
// rule at index at, as that rule does or more freely.
func (n *narrowing) uncovered(s scope, at int) string {
	if n.open && s.inject == nil {
		return ""
	}
	for i, a := range n.allow {
		n.steps += 1 + len(a.paths)
		shared, ok := s.overlap(a)
		if !ok {
			continue
		}
		var reason string
		if !a.inject.Includes(s.inject) {
			reason = fmt.Sprintf("the profile's allow[%d] decides on %v, and does not inject the same headers", i, s)
		} else if s.mode != ModeInspect && a.mode != s.mode && a.mode != ModeTCP {
			reason = fmt.Sprintf("the profile's allow[%d] has mode %q for %v", i, a.mode, s)
			shared.methods, shared.paths = nil, nil
		}
		switch {
		case reason == "" && a.covers(s):
			return ""
		case reason != "" && !n.shadowed(shared, s, at):
			return reason
		}
	}
	if n.shadowed(s, s, at) {
		return ""
	}
	if s.inject != nil {
		return fmt.Sprintf("the profile does not inject these headers for %v", s)
	}
	return fmt.Sprintf("the profile does not allow %v", s)
}

// shadowed reports whether earlier own rules decide on all of shared, so that the
// rule at index at, of which s is a part, never does.
func (n *narrowing) shadowed(shared, s scope, at int) bool {
	earlier := n.ownAllow[:at]
	if s.mode != ModeInspect { // the first rule for a host and port sets the mode, whatever its requests
		earlier = slices.Clone(earlier)
		for i := range earlier {
			if earlier[i].mode == ModeInspect {
				earlier[i].methods, earlier[i].paths = nil, nil
			}
		}
		// Its requests are then checked one by one, and this rule allows them all.
		inspected := s
		inspected.mode = ModeInspect
		if n.uncovered(inspected, at) != "" {
			return false
		}
	}
	return n.anyCovers(n.ownDeny, shared) || n.anyCovers(earlier, shared)
}
