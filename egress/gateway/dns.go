package gateway

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"paddock/egress/dial"
	"paddock/egress/policy"
	"paddock/egress/spool"
)

const (
	dnsPort        = 53
	maxQueryBytes  = 1232
	maxAnswers     = 8 // so that a reply fits 512 bytes
	answerTTL      = 30
	dnsIdleTimeout = 10 * time.Second
)

var errTooManyLookups = refuse(http.StatusTooManyRequests,
	fmt.Sprintf("the sandbox is over its limit of %d look-ups a second, or %d at once", LookupsPerSecond, MaxLookups))

func (s *Session) serveDNS() {
	packet := make([]byte, maxQueryBytes)
	for {
		n, from, err := s.dns.ReadFrom(packet)
		if err == nil {
			s.answer(packet[:n], s.spawn, func(reply []byte) { _, _ = s.dns.WriteTo(reply, from) })
		} else if !s.survives(err) {
			return
		}
	}
}

func (s *Session) serveDNSStream(conn net.Conn) {
	packet := make([]byte, maxQueryBytes)
	for {
		_ = conn.SetDeadline(time.Now().Add(dnsIdleTimeout))
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQueryBytes {
			return
		}
		if _, err := io.ReadFull(conn, packet[:size]); err != nil {
			return
		}
		s.answer(packet[:size], func(lookup func()) { lookup() }, func(reply []byte) {
			_ = conn.SetDeadline(time.Now().Add(dnsIdleTimeout))
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
		})
	}
}

// A query is one question of the guest's. None of its bytes goes upstream: the
// gateway asks for the parsed name itself, and builds the reply afresh.
type query struct {
	dns.Msg
	send func([]byte)
}

// answer replies to one packet, and gives to run the part that has to wait.
func (s *Session) answer(packet []byte, run func(func()), send func([]byte)) {
	q := &query{send: send}
	if q.Unpack(packet) != nil || q.Response {
		return
	}
	if q.Opcode != dns.OpcodeQuery || len(q.Question) != 1 || q.Question[0].Qclass != dns.ClassINET {
		q.reply(dns.RcodeNotImplemented, nil, "")
		return
	}
	st, question := s.state.Load(), q.Question[0]
	name, err := policy.ParseHost(question.Name)
	var d policy.Decision
	if err == nil {
		d = st.policy.Lookup(name)
	} else {
		name, d = question.Name, policy.Refusal(err.Error())
	}
	e := s.entry(st, spool.DNS, policy.Target{Name: name}, d)
	switch {
	case !d.Allow:
		s.record(e)
		// Some resolvers wait out their time-out on REFUSED. All give up on this.
		q.reply(dns.RcodeNameError, nil, d.Reason)
	case question.Qtype != dns.TypeA:
		q.reply(dns.RcodeSuccess, nil, "")
	case !s.lookupRate.Allow() || !s.lookups.take(MaxLookups):
		fail(&e, errTooManyLookups)
		s.record(e)
		q.reply(dns.RcodeServerFailure, nil, e.Reason)
	default:
		run(func() { s.answerAddresses(st, q, e) })
	}
}

func (s *Session) answerAddresses(st *state, q *query, e spool.Entry) {
	addrs, err := s.resolve(st, e.Host)
	s.lookups.free()
	code, blocked := dns.RcodeSuccess, ""
	if err != nil {
		code = dns.RcodeServerFailure
		if status, reason := fail(&e, err); status == http.StatusForbidden {
			code, blocked = dns.RcodeNameError, reason
		} else if dial.IsNotFound(err) {
			code = dns.RcodeNameError
		}
	}
	s.record(e)
	q.reply(code, addrs, blocked)
}

// resolve looks up an allowed name, and remembers its addresses.
func (s *Session) resolve(st *state, name string) ([]netip.Addr, error) {
	addrs, err := s.gateway.config.Dialer.Lookup(s.ctx, name, 0, veto(st.policy))
	s.names.add(name, addrs)
	return addrs, err
}

func veto(p *policy.Policy) dial.Veto {
	return func(to netip.AddrPort) error {
		if d := p.Address(to); !d.Allow {
			return &refusal{Decision: d, status: http.StatusForbidden}
		}
		return nil
	}
}

func (q *query) reply(code int, addrs []netip.Addr, blocked string) {
	m := new(dns.Msg).SetRcode(&q.Msg, code)
	m.RecursionAvailable, m.Compress = true, true
	for _, addr := range addrs[:min(len(addrs), maxAnswers)] {
		header := dns.RR_Header{Name: q.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL}
		m.Answer = append(m.Answer, &dns.A{Hdr: header, A: forGuest(addr).AsSlice()})
		if !addr.Is4() {
			break // they all have the one stand-in
		}
	}
	if q.IsEdns0() != nil {
		options := m.SetEdns0(maxQueryBytes, false).IsEdns0()
		if blocked != "" {
			text := "Paddock egress: " + blocked
			options.Option = append(options.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: text})
		}
	}
	if packet, err := m.Pack(); err == nil {
		q.send(packet)
	}
}
