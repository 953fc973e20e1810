package workerpb

import "paddock/tenants/fault"

// CodePortClosed is the code of PortClosed.
const CodePortClosed = "port_closed"

// PortClosed is the failure for a port of a guest on which nothing listens. E2B's SDKs match on its words.
func PortClosed(port uint16) *fault.Error {
	return fault.New(fault.Guest, CodePortClosed, "The sandbox is running but port is not open: nothing listens on %d", port).Retry()
}
