package console

import (
	"paddock/fleet/nodes"
	"paddock/fleet/survey"
	"paddock/web"
)

func (s *server) nodeRoutes() {
	s.operator("GET /", func(v *visit) error { return v.done(operatorRoot+"/nodes", "") })
	s.operator("GET /nodes", s.listNodes)
}

func (s *server) listNodes(v *visit) error {
	all, err := s.Nodes.List(v.ctx)
	if err != nil {
		return err
	}
	loads, err := s.Survey.Loads(v.ctx)
	if err != nil {
		return err
	}
	pools, err := s.Survey.Pools(v.ctx)
	if err != nil {
		return err
	}
	view := web.Fleet{Pools: each(pools, poolRow)}
	var memory, reserved int64
	for _, node := range all {
		view.Nodes, view.Sandboxes = append(view.Nodes, nodeRow(node, loads[node.ID])), view.Sandboxes+loads[node.ID]
		if node.Live() {
			view.Live, view.Pooled = view.Live+1, view.Pooled+node.Pooled
			memory, reserved = memory+node.MemoryMiB, reserved+node.ReservedMemoryMiB
		}
	}
	view.Memory, view.Reserved = mebibytes(memory), mebibytes(reserved)
	return v.page(web.NodesPage(view))
}

func nodeRow(n nodes.Node, sandboxes int) web.NodeRow {
	gauge := func(label string, reserved, all int64) web.Gauge {
		return web.Gauge{Label: label, Used: float64(reserved), Limit: float64(all), Text: mebibytes(reserved) + " of " + mebibytes(all)}
	}
	row := web.NodeRow{
		ID: string(n.ID), Address: n.Address, Kind: n.Compat, State: "live", Seen: web.Span(max(n.Silence, 0)) + " ago",
		VCPUs: n.VCPUs, Sandboxes: sandboxes, Pooled: n.Pooled,
		Memory: gauge("Memory", n.ReservedMemoryMiB, n.MemoryMiB), Disk: gauge("Disk", n.ReservedDiskMiB, n.DiskMiB),
	}
	switch {
	case !n.Live():
		row.State = "silent"
	case n.DiskLow:
		row.State = "disk low"
	}
	return row
}

func poolRow(p survey.Pool) web.PoolRow {
	row := web.PoolRow{Tenant: string(p.Tenant), TenantName: p.TenantName, Template: p.Template, Node: string(p.Node), Size: p.Size, State: "filling"}
	switch {
	case p.Ready:
		row.State = "ready"
	case p.Node == "":
		row.State = "no node"
	}
	return row
}
