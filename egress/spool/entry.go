// Package spool carries the gateway's decisions from a worker to the egress log.
// Ordinary entries wait in bounded memory, and a flood is counted and dropped.
// The use of a secret goes to disk first, and is never dropped.
package spool

import (
	"strings"
	"time"

	"paddock/tenants/id"
)

// Kind is the layer at which a decision was made.
type Kind string

// The kinds of entry.
const (
	DNS  Kind = "dns"
	HTTP Kind = "http" // one request, plain or inspected
	TLS  Kind = "tls"  // a connection judged by its server name
	TCP  Kind = "tcp"  // a connection judged by its address
)

// Decision is what the policy said.
type Decision string

// The decisions.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
)

// MaxTextBytes bounds each text of an entry. A longer one is cut.
const MaxTextBytes = 1024

// An Entry is one decision. Its texts are printable ASCII, and never hold a
// secret's value or a query string.
//
// Entries arrive at least once, and no ID is twice in one batch. Of two with the
// same ID, a store keeps the one that is not Pending, whichever came first.
type Entry struct {
	ID      string     `json:"id"` // from NewID
	Time    time.Time  `json:"time"`
	Sandbox id.Sandbox `json:"sandbox_id"`
	Kind    Kind       `json:"kind"`
	Host    string     `json:"host"` // a name, or else an address
	Port    int        `json:"port"` // 0 for DNS
	Method  string     `json:"method,omitempty"`
	Path    string     `json:"path,omitempty"`

	Decision Decision `json:"decision"`
	// ReportOnly marks a Deny that was let through, because the profile only reports.
	ReportOnly bool   `json:"report_only,omitempty"`
	Rule       string `json:"rule,omitempty"`
	Reason     string `json:"reason"`
	Profile    string `json:"profile"`

	Status        int      `json:"status,omitempty"`
	BytesSent     int64    `json:"bytes_sent"` // by the guest; for HTTP, bodies only
	BytesReceived int64    `json:"bytes_received"`
	Secrets       []string `json:"secrets,omitempty"` // names
	// Pending marks a request or connection that had not ended: it has no status
	// or bytes yet, and after a crash never will.
	Pending bool `json:"pending,omitempty"`
	// Dropped counts the sandbox's entries that were dropped before this one.
	Dropped int64 `json:"dropped,omitempty"`
}

// clean gives an entry an ID if it has none, and makes the texts that a guest can
// influence safe to store and to print.
func (e *Entry) clean() {
	if e.ID == "" {
		e.ID = NewID()
	}
	if path, _, found := strings.Cut(e.Path, "?"); found {
		e.Path = strings.Clone(path)
	}
	for _, text := range [...]*string{&e.Host, &e.Method, &e.Path, &e.Reason} {
		if len(*text) > MaxTextBytes {
			*text = strings.Clone((*text)[:MaxTextBytes])
		}
		*text = strings.Map(printable, *text)
	}
}

func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '_'
	}
	return r
}
