// Package fleet tests the built binaries as a fleet: servers and workers in network
// namespaces of their own, on real PostgreSQL, Vault, SeaweedFS and VMs.
package fleet
