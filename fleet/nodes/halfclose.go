package nodes

import "crypto/tls"

// CloseWrite tells the guest that nothing more will be sent through the tunnel.
func (c bufferedConn) CloseWrite() error { return c.Conn.(*tls.Conn).CloseWrite() }
