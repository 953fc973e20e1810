package wire

import "time"

// CreateKey asks for an API key, which is never wider than the one that asks.
type CreateKey struct {
	Name           string     `json:"name,omitempty" maxLength:"128"`
	Scopes         []string   `json:"scopes,omitempty" maxItems:"32" doc:"Default: those of the key that asks."`
	Subject        string     `json:"subject,omitempty" doc:"Confines the key to this subject."`
	EgressProfiles []string   `json:"egress_profiles,omitempty" maxItems:"128" doc:"All that the key may give a sandbox. Default: those of the key that asks."`
	ExpiresAt      *time.Time `json:"expires_at,omitempty"`
}

// Key describes an API key.
type Key struct {
	ID             string     `json:"id"`
	Name           string     `json:"name"`
	Scopes         []string   `json:"scopes" nullable:"false"`
	Subject        string     `json:"subject"`
	EgressProfiles []string   `json:"egress_profiles" nullable:"false" doc:"Empty permits all."`
	CreatedAt      time.Time  `json:"created_at"`
	ExpiresAt      *time.Time `json:"expires_at"`
	LastUsedAt     *time.Time `json:"last_used_at"`
	RevokedAt      *time.Time `json:"revoked_at"`
}

// CreatedKey is a new key with its secret, which is shown only here.
type CreatedKey struct {
	Key
	Secret string `json:"key"`
}

// AuditEntry is one line of a tenant's audit log.
type AuditEntry struct {
	Seq       int64     `json:"seq" doc:"Rises by one with each entry; pass the last as after."`
	Time      time.Time `json:"time"`
	Actor     string    `json:"actor"`
	Subject   string    `json:"subject"`
	Action    string    `json:"action"`
	Target    string    `json:"target"`
	Outcome   string    `json:"outcome"`
	Code      string    `json:"code,omitempty" doc:"The error's code, for a refusal or a failure."`
	IP        string    `json:"ip"`
	RequestID string    `json:"request_id"`
}
