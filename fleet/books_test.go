package fleet_test

import (
	"slices"
	"time"

	"paddock/fleet"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
	"paddock/tenants/usage"
)

// What a running guest does: it is busy for one part in busyShare, and sends bytesPerSecond.
const (
	busyShare      = 4
	bytesPerSecond = 300_000
)

// books is the model of what should be billed. It knows the calls that were made and
// the time between them, and nothing of runs, watermarks or marks.
type books struct {
	sandboxes   []*modelled // that have not ended
	checkpoints []kept
	uploads     int

	billed bill
	// What a worker has counted since it last tried to report, and what it has tried to in vain.
	unread, unsent map[id.Node]bill
}

type modelled struct {
	id    id.Sandbox
	state fleet.State
	node  id.Node
	free  bool // paused by a hold
	packs []int
}

type kept struct {
	id      id.Checkpoint
	sandbox id.Sandbox
	packs   []int
}

// bill is usage by sandbox and hour. Storage, which sandboxes share, is kept only by
// hour, and bytes, whose times a report does not give, only by sandbox.
type bill map[line]usage.Totals

type line struct {
	Sandbox id.Sandbox
	Hour    string
}

func newBooks() books {
	return books{billed: bill{}, unread: map[id.Node]bill{}, unsent: map[id.Node]bill{}}
}

func (b bill) add(sandbox id.Sandbox, at time.Time, used usage.Totals) {
	hour := at.Format("2006-01-02 15h")
	stored, sent := usage.Totals{StorageKiBSeconds: used.StorageKiBSeconds}, usage.Totals{EgressBytes: used.EgressBytes}
	b.merge(bill{{"", hour}: stored})
	b.merge(bill{{sandbox, ""}: sent})
	b.merge(bill{{sandbox, hour}: used.Sub(stored).Sub(sent)})
}

func (b bill) merge(more bill) {
	for key, used := range more {
		if used != (usage.Totals{}) {
			b[key] = b[key].Add(used)
		}
	}
}

func billOf(bills map[id.Node]bill, node id.Node) bill {
	if bills[node] == nil {
		bills[node] = bill{}
	}
	return bills[node]
}

// use lets time pass. An attended node has a live worker, and a connected one a lease too.
func (b *books) use(from time.Time, d time.Duration, attended, connected map[id.Node]bool) {
	stored := map[int]bool{}
	keep := func(packs []int) {
		for _, pack := range packs {
			stored[pack] = true
		}
	}
	for _, c := range b.checkpoints {
		keep(c.packs)
	}
	for _, sb := range b.sandboxes {
		if sb.state == fleet.Suspended {
			keep(sb.packs)
		}
	}
	for d > 0 {
		part := min(d, from.Truncate(time.Hour).Add(time.Hour).Sub(from))
		millis, seconds := part.Milliseconds(), int64(part/time.Second)
		b.billed.add("", from, usage.Totals{StorageKiBSeconds: int64(len(stored)) * (packBytes >> 10) * seconds})
		for _, sb := range b.sandboxes {
			if sb.state == fleet.Suspended || sb.free || !attended[sb.node] {
				continue
			}
			used := usage.Totals{MemoryMiBMillis: int64(workerpb.BaseSize.MemoryMiB) * millis}
			if sb.state == fleet.Running {
				used.VCPUMillis, used.CPUUsedMillis = millis, millis/busyShare
				if connected[sb.node] {
					used.EgressBytes = seconds * bytesPerSecond
				}
			}
			billOf(b.unread, sb.node).add(sb.id, from, used)
		}
		from, d = from.Add(part), d-part
	}
}

func (b *books) reported(node id.Node, arrived bool) {
	billOf(b.unsent, node).merge(b.unread[node])
	delete(b.unread, node)
	if arrived {
		b.billed.merge(b.unsent[node])
		delete(b.unsent, node)
	}
}

func (b *books) crashed(node id.Node) { delete(b.unread, node) }

func (b *books) upload(sb *modelled) {
	b.uploads++
	sb.packs = append(slices.Clone(sb.packs), b.uploads)
}

func (b *books) remove(sb *modelled) {
	b.sandboxes = slices.DeleteFunc(b.sandboxes, func(other *modelled) bool { return other == sb })
}

// on returns the sandboxes that have a VM on a node.
func (b *books) on(node id.Node) []*modelled {
	return slices.DeleteFunc(slices.Clone(b.sandboxes), func(sb *modelled) bool { return sb.state == fleet.Suspended || sb.node != node })
}
