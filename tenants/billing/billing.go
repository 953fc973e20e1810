// Package billing turns usage into money.
package billing

// Service is the way in.
type Service struct{}
