// Package e2b drives `paddock dev` with E2B's own SDKs and CLI, unmodified, which
// infra/scripts/e2b-clients.sh installs. The scenarios are in testdata.
package e2b
