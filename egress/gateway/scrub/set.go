// Package scrub masks known secrets in what an origin sends back. A mask is as
// long as what it hides, so lengths and offsets stay true.
package scrub

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	// MinBytes is the length of the shortest value that is masked. A shorter one
	// would turn up by chance in every download.
	MinBytes = 4
	// MaxValues is how many values a Set holds before it forgets the longest unused.
	MaxValues = 1024

	maxHostsPerValue = 64
	mask             = '*'
)

// A Set is the secrets that one sandbox's requests have carried. The zero value
// is empty, and is safe for concurrent use.
type Set struct {
	matcher atomic.Pointer[matcher]

	mu     sync.Mutex
	values map[string]*value
	clock  uint64
}

type value struct {
	forms [][]byte
	hosts []string // the latest that it was sent to
	used  uint64
}

// Add notes that a secret is about to be sent to a host.
func (s *Set) Add(host, secret string) {
	if len(secret) < MinBytes {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.values[secret]
	if v == nil {
		s.makeRoom()
		v = &value{forms: forms(secret)}
		s.values[secret] = v
	}
	s.clock++
	v.used = s.clock
	if !slices.Contains(v.hosts, host) {
		v.hosts = append(v.hosts[max(0, len(v.hosts)+1-maxHostsPerValue):], strings.Clone(host))
		s.matcher.Store(newMatcher(s.values))
	}
}

func (s *Set) makeRoom() {
	if s.values == nil {
		s.values = map[string]*value{}
	}
	if len(s.values) < MaxValues {
		return
	}
	var oldest string
	for secret, v := range s.values {
		if oldest == "" || v.used < s.values[oldest].used {
			oldest = secret
		}
	}
	delete(s.values, oldest)
}

// forms lists a secret as it is, and as origins commonly quote it.
func forms(secret string) [][]byte {
	quoted, _ := json.Marshal(secret) // text always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	plainJSON := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(secret)
	all := []string{secret, inJSON, plainJSON, strings.ReplaceAll(plainJSON, "/", `\/`), url.QueryEscape(secret), url.PathEscape(secret)}
	for shift := range 3 {
		// Of base64, keep the characters that depend on nothing before or after.
		padded := append(make([]byte, shift), secret...)
		from, to := (shift*8+5)/6, len(padded)*8/6
		if to-from >= minSampledBytes {
			all = append(all, base64.RawStdEncoding.EncodeToString(padded)[from:to], base64.RawURLEncoding.EncodeToString(padded)[from:to])
		}
	}
	slices.Sort(all)
	var out [][]byte
	for _, form := range slices.Compact(all) {
		out = append(out, []byte(form))
	}
	return out
}

// Longest returns the length of the longest text that is masked, or 0 for none.
func (s *Set) Longest() int {
	if m := s.matcher.Load(); m != nil {
		return m.longest
	}
	return 0
}

// Bytes masks the secrets in a complete text, in place.
func (s *Set) Bytes(text []byte) {
	if m := s.matcher.Load(); m != nil {
		hide(text, m.find(nil, text), 0)
	}
}

// String returns a complete text with its secrets masked.
func (s *Set) String(text string) string {
	m := s.matcher.Load()
	if m == nil || len(text) < m.shortest {
		return text
	}
	b := []byte(text)
	spans := m.find(nil, b)
	if len(spans) == 0 {
		return text
	}
	hide(b, spans, 0)
	return string(b)
}

// hide masks what falls within text of spans, which are measured from offset bytes before it.
func hide(text []byte, spans []span, offset int) {
	for _, s := range spans {
		for i := max(s.start-offset, 0); i < min(s.end-offset, len(text)); i++ {
			text[i] = mask
		}
	}
}
