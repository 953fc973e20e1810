package worker

import (
	"maps"
	"slices"
	"testing"

	"paddock/fleet/workerpb"
	"paddock/vm"
)

func TestPoolsYieldTheirMemoryToSandboxesTheLastFirst(t *testing.T) {
	size := workerpb.BaseSize
	p := newPools(&Worker{config: Config{MemoryMiB: 5 * footprintMiB(size)}})
	for _, count := range []int{3, 2} {
		p.all = append(p.all, &pool{size: size, count: count, ready: make([]*vm.Machine, count)})
	}
	var starts []func()
	for i, want := range [][]int{{3, 1}, {3, 0}, {2, 0}, {1, 0}, {0, 0}} {
		starts = append(starts, p.yield(size))
		if short, got := p.trim(), []int{len(p.all[0].ready), len(p.all[1].ready)}; !slices.Equal(got, want) || len(short) > 0 {
			t.Errorf("with %d sandboxes the pools hold %v and %d may grow, want %v", i+1, got, len(short), want)
		}
	}
	starts[0]()
	if short := p.trim(); !slices.Equal(short, p.all[:1]) {
		t.Errorf("with room for one VM, %d pools may grow", len(short))
	}
}

func TestOnlyPoolsThatTheOperatorKeepsMayGrow(t *testing.T) {
	config := Config{PoolSize: 2, PoolMax: 4, PlatformPools: map[string]int32{"none": 0, "small": 1, "large": 4}}
	if got := newPools(&Worker{config: config}).limits(); !maps.Equal(got, map[string]int32{"base": 4, "small": 4}) {
		t.Errorf("the limits are %v", got)
	}
}
