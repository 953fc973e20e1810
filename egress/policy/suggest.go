package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// maxSuggestedPaths is how many paths a drafted rule lists before it names their folders.
const maxSuggestedPaths = 8

// An Observation is one thing that a sandbox did, as the egress log has it.
type Observation struct {
	Kind   string // "http", "tls" or "tcp"; a look-up needs no rule of its own
	Host   string // a name or an address
	Port   int
	Method string
	Path   string
}

// Suggest drafts the tightest profile that allows what was observed. It leaves
// out what no profile can allow, and cannot know what should be injected.
func Suggest(observed []Observation) Profile {
	uses := map[Target]*use{}
	for _, o := range observed {
		t, err := ParseAuthority(o.Host, uint16(o.Port))
		if err != nil || checkPort(o.Port, true) != nil {
			continue
		}
		if uses[t] == nil {
			uses[t] = &use{paths: map[string][]string{}}
		}
		uses[t].add(t, o)
	}
	p := Profile{Default: DefaultDeny}
	for _, t := range slices.SortedFunc(maps.Keys(uses), func(a, b Target) int {
		return cmp.Or(strings.Compare(a.Host(), b.Host()), cmp.Compare(a.Port, b.Port))
	}) {
		p.Allow = append(p.Allow, uses[t].rules(t)...)
	}
	p.Allow = p.Allow[:min(len(p.Allow), MaxRules)]
	return p
}

// A use is what was seen of one host and port.
type use struct {
	mode  string              // set once a connection was carried unopened
	paths map[string][]string // by method
}

func (u *use) add(t Target, o Observation) {
	switch {
	case o.Kind == "tcp", o.Kind == "tls" && t.Name == "":
		u.mode = ModeTCP
	case o.Kind == "tls" && t.Port == httpsPort:
		u.mode = cmp.Or(u.mode, ModeInspect)
	case o.Kind == "tls":
		u.mode = cmp.Or(u.mode, ModePassthrough)
	case o.Kind == "http" && isMethod(o.Method) && !isRefusedMethod(o.Method):
		if checkPath(o.Path) != nil {
			o.Path = "/"
		}
		u.paths[o.Method] = append(u.paths[o.Method], o.Path)
	}
}

func (u *use) rules(t Target) []Rule {
	base := Rule{Host: t.Name, Ports: []int{int(t.Port)}}
	if t.Name == "" {
		base.CIDR = t.Addr.String() + "/32"
	}
	if u.mode != "" {
		if u.mode != base.mode() {
			base.Mode = u.mode
		}
		return []Rule{base}
	}
	var rules []Rule
	for _, method := range slices.Sorted(maps.Keys(u.paths)) {
		paths := summarize(u.paths[method])
		i := slices.IndexFunc(rules, func(r Rule) bool { return slices.Equal(r.Paths, paths) && len(r.Methods) < MaxListItems })
		if i < 0 {
			i, rules = len(rules), append(rules, base)
			rules[i].Paths = paths
		}
		rules[i].Methods = append(rules[i].Methods, method)
	}
	return rules
}

// summarize returns a few prefixes that cover paths, as deep as can be, or nil
// if only the root will do.
func summarize(paths []string) []string {
	var split [][]string
	depth := 0
	for _, p := range paths {
		segments := strings.Split(strings.TrimSuffix(p, "/"), "/")
		split, depth = append(split, segments), max(depth, len(segments))
	}
	for ; depth > 1; depth-- {
		var prefixes, kept []string
		for _, segments := range split {
			prefixes = append(prefixes, strings.Join(segments[:min(depth, len(segments))], "/"))
		}
		slices.Sort(prefixes)
		if prefixes[0] == "" {
			return nil
		}
		for _, p := range prefixes {
			if len(kept) <= maxSuggestedPaths && !slices.ContainsFunc(kept, func(k string) bool { return under(p, k) }) {
				kept = append(kept, p)
			}
		}
		if len(kept) <= maxSuggestedPaths {
			return kept
		}
	}
	return nil
}
