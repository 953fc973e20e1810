package wire

import "time"

// CreatePreview asks for the address of a port.
type CreatePreview struct {
	Port           int   `json:"port" minimum:"1" maximum:"65535"`
	Public         bool  `json:"public,omitempty" doc:"Opens the port to anyone who knows its host name. Without it the port is, or again becomes, private."`
	ExpiresSeconds int64 `json:"expires_seconds,omitempty" minimum:"1" maximum:"2592000" doc:"How long the link works (default 24 hours), or the port stays public (default no end)."`
	RewriteHost    bool  `json:"rewrite_host,omitempty" doc:"Shows the server in the sandbox each request as one for localhost, which development servers often insist on."`
}

// Preview is the address and setting of a port.
type Preview struct {
	Port        int        `json:"port"`
	URL         string     `json:"url" doc:"Of a new preview, it works as it is. In a list, that of a private port lacks its token."`
	Token       string     `json:"token,omitempty" doc:"The token in a new private url. It also works in the header Paddock-Preview-Token, or as a bearer token."`
	Public      bool       `json:"public"`
	RewriteHost bool       `json:"rewrite_host"`
	ExpiresAt   *time.Time `json:"expires_at" doc:"When the link ends, or the port becomes private."`
}

// Previews is the settings of all of a sandbox's ports.
type Previews struct {
	List[Preview]
	OthersPublic bool `json:"others_public" doc:"Whether the ports that are not listed are public, as E2B's allowPublicTraffic makes them."`
}

// TunnelEOF is the one text message of a port's WebSocket: its sender will send no more bytes, and reads on.
const TunnelEOF = "eof"
