// Package previews decides who may reach a sandbox's ports.
package previews

// Service is the way in.
type Service struct{}
