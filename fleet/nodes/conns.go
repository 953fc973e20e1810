package nodes

import (
	"net"

	"paddock/tenants/id"
)

// conn is a connection to a worker, which can be cut when its node is lost or revoked.
type conn struct {
	net.Conn
	registry *Registry
	node     id.Node
	toLost   bool // the node was lost already
}

func (r *Registry) track(plain net.Conn, to Node) *conn {
	c := &conn{plain, r, to.ID, to.LostAt != nil}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns[c] = struct{}{}
	return c
}

func (c *conn) Close() error {
	c.registry.mu.Lock()
	delete(c.registry.conns, c)
	c.registry.mu.Unlock()
	return c.Conn.Close()
}

// sever cuts the calls and tunnels that began before their node was lost or revoked,
// so that nobody stays attached to a VM that is about to have a successor.
func (r *Registry) sever(all []Node) {
	byID := make(map[id.Node]Node, len(all))
	for _, node := range all {
		byID[node.ID] = node
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.conns {
		node := byID[c.node]
		if c.toLost = c.toLost && node.LostAt != nil; node.Revoked || node.LostAt != nil && !c.toLost {
			if tcp, ok := c.Conn.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0) // what is unsent must not arrive when a partition heals
			}
			c.Conn.Close()
			delete(r.conns, c)
		}
	}
}
