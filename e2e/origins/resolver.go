package origins

import (
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Query is one that the resolver received.
type Query struct{ Name, Type string }

// Queries returns those received so far.
func (o *Origins) Queries() []Query {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.queries)
}

// noteQuery returns how often the same was asked before.
func (o *Origins) noteQuery(query Query) (before int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, earlier := range o.queries {
		if earlier == query {
			before++
		}
	}
	o.queries = append(o.queries, query)
	return before
}

// resolve answers by a name's first label:
//
//	private    Forbidden
//	alias      a CNAME to private
//	rebind     Web once, and then Forbidden
//	rotating   each of Rotating in turn
//	slow-*     Web, once the gate "lookups" is released
func (o *Origins) resolve(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	defer func() { _ = w.WriteMsg(reply) }()
	name := question.Name
	before := o.noteQuery(Query{strings.TrimSuffix(name, "."), dns.TypeToString[question.Qtype]})
	if !dns.IsSubDomain(Domain+".", name) {
		reply.Rcode = dns.RcodeNameError
		return
	}
	if question.Qtype != dns.TypeA {
		return
	}
	header := func(kind uint16) dns.RR_Header { return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET} }
	addr := o.Web
	switch label, _, _ := strings.Cut(name, "."); {
	case label == "alias":
		target := "private." + Domain + "."
		reply.Answer = append(reply.Answer, &dns.CNAME{Hdr: header(dns.TypeCNAME), Target: target})
		name, addr = target, o.Forbidden
	case label == "private", label == "rebind" && before > 0:
		addr = o.Forbidden
	case label == "rotating":
		addr = o.Rotating[before%len(o.Rotating)]
	case strings.HasPrefix(label, "slow-"):
		o.await("lookups")
	}
	reply.Answer = append(reply.Answer, &dns.A{Hdr: header(dns.TypeA), A: addr.AsSlice()})
}
