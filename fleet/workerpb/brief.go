package workerpb

import (
	"math/rand/v2"
	"slices"
)

const (
	// reportsPerBeat is how many sandboxes a node reports in a heartbeat, on average.
	reportsPerBeat = 4
	// MaxBriefBeats is the most heartbeats from one full report to the next.
	MaxBriefBeats = 60
)

// Briefer keeps a worker's heartbeats from costing in proportion to its sandboxes. Every change
// that a server asks for is answered in its own call, so most heartbeats need list only what went
// wrong on the worker. A full report, by which all else is mended, follows any failure, and comes now and then.
type Briefer struct {
	allowed bool
	credit  int // reports that were saved since the last full one
}

// NewBriefer returns one whose full reports are out of step with those of other workers.
func NewBriefer() *Briefer {
	return &Briefer{credit: rand.N(reportsPerBeat * MaxBriefBeats)} //nolint:gosec // it only spreads load
}

// Shorten makes a heartbeat that lists every sandbox brief, unless a full one is due.
func (b *Briefer) Shorten(beat *HeartbeatRequest) {
	allowed := b.allowed
	b.allowed = false // until there is a reply
	if b.credit += reportsPerBeat; b.credit >= min(len(beat.GetSandboxes()), reportsPerBeat*MaxBriefBeats) {
		b.credit = 0
	} else if allowed {
		beat.Brief = true
		beat.Sandboxes = slices.DeleteFunc(beat.Sandboxes, func(report *SandboxReport) bool {
			return report.GetState() == SandboxReport_STATE_RUNNING || report.GetState() == SandboxReport_STATE_PAUSED
		})
	}
}

// Heard takes the reply to a heartbeat, once the worker has followed it.
func (b *Briefer) Heard(reply *HeartbeatResponse) { b.allowed = reply.GetMayBeBrief() }
