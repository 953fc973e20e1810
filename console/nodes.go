package console

import (
	"time"

	"paddock/fleet/nodes"
	"paddock/fleet/survey"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/web"
)

const nodesPage = operatorRoot + "/nodes"

func (s *server) nodeRoutes() {
	s.operator("GET /", func(v *visit) error { return v.done(nodesPage, "") })
	s.operator("GET /nodes", s.listNodes)
	s.operator("GET /nodes/{node}", s.showNode)
	s.operator("POST /nodes/{node}/cordon", s.intend(nodes.Cordoned, "The node gets no new sandboxes."))
	s.operator("POST /nodes/{node}/drain", s.intend(nodes.Draining, "The drain has begun."))
	s.operator("POST /nodes/{node}/uncordon", s.intend(nodes.Open, "The node is open to new sandboxes."))
}

func (s *server) listNodes(v *visit) error {
	all, err := s.Nodes.List(v.ctx)
	if err != nil {
		return err
	}
	loads, err := s.Nodes.Sandboxes(v.ctx)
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
		if node.Takes(nil) {
			view.Ready++
		}
		if node.Live() {
			view.Pooled += node.Pooled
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
		ID: string(n.ID), Address: n.Address, Condition: n.Condition(), DiskLow: n.DiskLow, Labels: labelTexts(n.Labels),
		Seen: time.Now().Add(-max(n.Silence, 0)), Sandboxes: sandboxes,
		Memory: gauge("Memory", n.ReservedMemoryMiB, n.MemoryMiB), Disk: gauge("Disk", n.ReservedDiskMiB, n.DiskMiB),
	}
	if n.Live() {
		row.Pooled = n.Pooled
	}
	return row
}

func (s *server) nodeOf(v *visit) (nodes.Node, error) {
	if node := id.Node(v.param("node")); node.Valid() {
		return s.Nodes.Get(v.ctx, node)
	}
	return nodes.Node{}, fault.Missing("node")
}

func (s *server) showNode(v *visit) error {
	node, err := s.nodeOf(v)
	if err != nil {
		return err
	}
	loads, err := s.Nodes.Sandboxes(v.ctx)
	if err != nil {
		return err
	}
	return v.page(web.NodePage(web.Node{
		NodeRow: nodeRow(node, loads[node.ID]), Intent: string(node.Intent), DrainFailure: node.DrainFailure,
		Compat: node.Compat, Version: node.Version, VCPUs: node.VCPUs, Lost: orNever(node.LostAt),
	}))
}

// intend returns the handler that cordons, drains or opens the node that the path names.
func (s *server) intend(intent nodes.Intent, news string) handler {
	return func(v *visit) error {
		node, err := s.nodeOf(v)
		if err != nil {
			return err
		}
		if err := s.Nodes.SetIntent(v.ctx, node.ID, intent); err != nil {
			return err
		}
		// No tenant's audit log is the place for this.
		s.Log.InfoContext(v.ctx, "an operator set a node's intent", "node", node.ID, "intent", intent, "person", v.who.Person)
		return v.done(nodesPage+"/"+string(node.ID), news)
	}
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
