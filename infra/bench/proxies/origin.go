package proxies

import (
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	// payloadBytes of random data are repeated to make a reply of any size.
	payloadBytes  = 1 << 20
	dnsPort       = 53
	dnsTTLSeconds = 300
)

var resolverAddress = netip.AddrPortFrom(Direct, dnsPort).String()

// startOrigin serves GET /N with N bytes, over HTTP/1.1, and gives its own address for any name.
func (r *Rig) startOrigin() error {
	leaf, err := loadCertificate(r.dir, leafFile)
	if err != nil {
		return err
	}
	var listener net.Listener
	var queries net.PacketConn
	err = r.server.Do(func() (err error) {
		if queries, err = net.ListenPacket("udp4", resolverAddress); err != nil {
			return err
		}
		r.undo.Add(queries.Close)
		listener, err = net.Listen("tcp4", https(Direct).String())
		return err
	})
	if err != nil {
		return err
	}
	payload := make(origin, payloadBytes)
	rand.Read(payload)
	server := &http.Server{Handler: payload, ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	r.undo.Add(server.Close)
	// Each ends when it is closed. A client reports an earlier end.
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{leaf}}))
	}()
	go func() { _ = dns.ActivateAndServe(nil, queries, dns.HandlerFunc(answerDNS)) }()
	return nil
}

func answerDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	if question := query.Question[0]; question.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: dnsTTLSeconds}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: Direct.AsSlice()}}
	}
	_ = w.WriteMsg(reply) // the asker tries again
}

type origin []byte

func (payload origin) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.Header.Get("Authorization") != authorization {
		http.Error(w, "no credential was injected", http.StatusUnauthorized)
		return
	}
	size := strings.TrimPrefix(request.URL.Path, "/")
	left, err := strconv.Atoi(size)
	if err != nil {
		http.NotFound(w, request)
		return
	}
	w.Header().Set("Content-Length", size)
	w.Header().Set("Content-Type", "application/octet-stream")
	for ; left > 0 && err == nil; left -= len(payload) {
		_, err = w.Write(payload[:min(left, len(payload))])
	}
}
