// Package code runs cells in a sandbox's code interpreter.
package code

// Service is the way in.
type Service struct{}
