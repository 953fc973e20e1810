package e2e

import (
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

func TestATenantPinnedToNoWorkerGetsNoSandbox(t *testing.T) {
	t.Parallel()
	cluster := stack.Shared(t)
	tenant := cluster.Tenant(t)
	pin := func(args ...string) string {
		output := stack.Output(t, append([]string{"admin", "tenant", "pin", tenant.ID, "--database-url", cluster.DatabaseURL}, args...)...)
		return strings.Join(strings.Fields(string(output)), " ")
	}
	pin("--label", "region=eu")
	if got := pin(); got != "labels region=eu bucket default" {
		t.Errorf("the pin is shown as %q", got)
	}
	once := stack.Must(client.New(cluster.URL, tenant.APIKey, client.WithoutRetries()))(t)
	defer once.Close()
	if _, err := once.Create(t.Context(), wire.CreateSandbox{}); !client.HasCode(err, "no_worker") || !strings.Contains(err.Error(), "pinned") {
		t.Errorf("a create gave %v", err)
	}
	if got := pin("--bucket", "default"); got != "labels - bucket default" {
		t.Errorf("without its pin the tenant has %q", got)
	}
}
