package wire

import "time"

// PutSecret is a secret's next version: a value, or the means to get one by OAuth.
type PutSecret struct {
	Value     string     `json:"value,omitempty" doc:"At most 16 KiB. It can never be read back."`
	OAuth     *OAuth     `json:"oauth,omitempty" doc:"In place of value: the secret is an access token, which Paddock refreshes."`
	Hosts     *[]string  `json:"hosts,omitempty" doc:"All that it may ever be sent to, whatever a profile says. If absent, the last version's; empty lifts the limit."`
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
}

// OAuth is a grant that Paddock refreshes.
type OAuth struct {
	TokenURL     string `json:"token_url"`
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret,omitempty"`
	RefreshToken string `json:"refresh_token"`
	SecretInBody bool   `json:"secret_in_body,omitempty" doc:"Send the client's secret as a form field, not by Basic authentication."`
}

// Secret describes a secret. It never holds the value.
type Secret struct {
	Name       string     `json:"name"`
	Scope      string     `json:"scope" enum:"sandbox,subject,template,tenant"`
	SandboxID  *string    `json:"sandbox_id"`
	Subject    string     `json:"subject"`
	Template   string     `json:"template"`
	Version    int64      `json:"version"`
	Hosts      []string   `json:"hosts" nullable:"false" doc:"Empty permits any."`
	OAuth      bool       `json:"oauth"`
	ExpiresAt  *time.Time `json:"expires_at"`
	CreatedAt  time.Time  `json:"created_at"`
	UpdatedAt  time.Time  `json:"updated_at"`
	LastUsedAt *time.Time `json:"last_used_at"`
}
