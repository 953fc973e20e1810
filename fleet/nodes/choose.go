package nodes

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"paddock/tenants/id"
)

const (
	// smallFleet is the most nodes that each placement reads afresh.
	smallFleet = 8
	// maxViewAge is for how long a larger fleet is placed on from one reading. Watch reads it more often.
	maxViewAge = 3 * WatchPeriod
)

// wish is a Need, with what the database knows about it.
type wish struct {
	Need
	pin    map[string]string
	cached []id.Node // sorted
}

func (w *wish) fits(n *Node) bool {
	count := int64(w.Count)
	return n.ReservedMemoryMiB+count*int64(w.Size.MemoryMiB+n.OverheadMiB) <= n.MemoryMiB && n.ReservedDiskMiB+count*int64(w.diskMiB()) <= n.DiskMiB &&
		w.Size.VCPUs <= n.VCPUs && !n.DiskLow && n.LostAt == nil && w.reaches(n) && n.has(w.pin) && w.restoresOn(n)
}

// rank is higher for a node on which the VMs will start sooner.
func (w *wish) rank(n *Node) (rank int) {
	pooled := w.Base && n.Pooled > 0 || slices.ContainsFunc(w.Snapshots, func(s id.Snapshot) bool { return slices.Contains(n.pools, string(s)) })
	_, cached := slices.BinarySearch(w.cached, n.ID)
	for _, holds := range [...]bool{
		pooled, w.PreferCompat != "" && n.Compat == w.PreferCompat, w.HostKernel != "" && n.HostKernel == w.HostKernel, cached || n.ID == w.Prefer,
	} {
		if rank *= 2; holds {
			rank++
		}
	}
	return rank
}

func (n *Node) load() float64 { return float64(n.ReservedMemoryMiB) / float64(max(1, n.MemoryMiB)) }

// choose returns the least loaded of the nodes that fit and rank highest, or nil.
func (w *wish) choose(all []Node) (best *Node) {
	bestRank := -1
	for i := range all {
		if n := &all[i]; w.fits(n) {
			if rank := w.rank(n); rank > bestRank || rank == bestRank && cmp.Less(n.load(), best.load()) {
				best, bestRank = n, rank
			}
		}
	}
	return best
}

// view is the last reading of the nodes, with what this server has placed since.
// It only proposes a node. The node's row decides.
type view struct {
	mu     sync.Mutex
	all    []Node
	readAt time.Time
}

func (v *view) set(all []Node) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.all, v.readAt = append(v.all[:0], all...), time.Now()
}

// take chooses a node and counts the wish against it, so that placements at once go to
// different nodes, and do not wait for one row. It returns no node if they should be read afresh.
func (v *view) take(w *wish) (_ Node, ok bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.all) <= smallFleet || time.Since(v.readAt) > maxViewAge {
		return Node{}, false
	}
	n := w.choose(v.all)
	if n == nil {
		return Node{}, false
	}
	n.ReservedMemoryMiB += int64(w.Count) * int64(w.Size.MemoryMiB+n.OverheadMiB)
	n.ReservedDiskMiB += int64(w.Count) * int64(w.diskMiB())
	if w.Base {
		n.Pooled -= w.Count
	}
	return *n, true
}
