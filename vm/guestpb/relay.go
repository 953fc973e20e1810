package guestpb

// RelayPort is where the agent joins the host to any other port of the guest, on
// loopback too. The host sends RelayHello and the port, big-endian in two bytes.
// The agent answers with RelayHello and a RelayStatus, and after RelayJoined the
// connection is the port's. An agent older than the relay has this port closed.
const (
	RelayPort  = 1022
	RelayHello = "pdr1"
	// MaxRelayed is how many connections one guest relays at once.
	MaxRelayed = 512
)

// RelayStatus is the relay's answer.
type RelayStatus byte

// The answers.
const (
	RelayJoined RelayStatus = iota
	RelayClosed             // nothing listens on the port, or it is the agent's own
	RelayFull
)

// OwnPort reports whether the agent itself listens on a port.
func OwnPort(port uint16) bool { return port == AgentPort || port == RelayPort }
