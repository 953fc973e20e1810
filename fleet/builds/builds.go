// Package builds makes templates.
package builds

// Service is the way in.
type Service struct{}
