// Package usage meters what sandboxes use.
package usage

// Service is the way in.
type Service struct{}
