package gateway

import (
	"time"

	"paddock/egress/policy"
	"paddock/egress/spool"
)

// announceAfter is how long something lasts before it is logged as pending.
const announceAfter = time.Second

func (s *Session) entry(st *state, kind spool.Kind, t policy.Target, d policy.Decision) spool.Entry {
	e := spool.Entry{
		ID: spool.NewID(), Time: time.Now(), Sandbox: s.sandbox, Kind: kind,
		Host: t.Host(), Port: int(t.Port), Profile: st.policy.Name(),
	}
	decide(&e, d)
	return e
}

func decide(e *spool.Entry, d policy.Decision) {
	e.Decision, e.ReportOnly, e.Rule, e.Reason = spool.Deny, d.ReportOnly, d.Rule, d.Reason
	if d.Allow && !d.ReportOnly {
		e.Decision = spool.Allow
	}
}

func (s *Session) record(e spool.Entry) { s.gateway.config.Recorder.Record(e) }

// announce logs an entry as pending unless the timer is stopped soon, so that a
// long stream shows in the log before it ends.
func (s *Session) announce(e spool.Entry) *time.Timer {
	e.Pending = true
	return time.AfterFunc(announceAfter, func() { s.record(e) })
}
