// Package e2e tests the built binaries as users drive them, on real PostgreSQL and real VMs.
package e2e
