// Package guestpb is the protocol between a host and the agent in a sandbox:
// Connect RPC with the binary codec, over HTTP/1.1 on the VM's tap.
package guestpb

import "time"

// Version is the protocol version that this agent reports in Status. It rises
// whenever the protocol grows.
const Version = 1

// Every VM has the same link to its host, so a snapshot restores anywhere.
const (
	AgentPort = 1021
	HostAddr  = "169.254.0.21"
	GuestAddr = "169.254.0.22"
	PrefixLen = 30
	HostMAC   = "02:70:64:6b:00:15"
	GuestMAC  = "02:70:64:6b:00:16"
)

// File contents travel as raw bodies. GET answers with the contents and their
// Content-Length, PUT with an Entry, and a failure of either with a FileError.
const (
	FilesPath = "/files"
	PathParam = "path"
	UserParam = "user"
	ModeParam = "mode" // in octal; for PUT
)

// DefaultUser runs processes and file calls that name no user.
const DefaultUser = "user"

// KeepaliveInterval is the longest that a stream of a running guest stays silent.
const KeepaliveInterval = 15 * time.Second

// Limits on requests and replies.
const (
	MaxMessageBytes = 4 << 20     // any one message, in either direction
	MaxInputBytes   = 1 << 20     // the stdin of a StartRequest, or the data of an InputRequest
	MaxArgBytes     = 128<<10 - 1 // a command, an argument or one NAME=value: Linux's limit
	MaxEnvBytes     = 512 << 10   // the variables of one request together
	MaxIDBytes      = 128         // a process's id or tag, or a user's name
	MaxPathBytes    = 4095
	MaxEntropyBytes = 512
	MaxListEntries  = 1000
)
