package client

import (
	"context"
	"iter"
	"net/http"

	"paddock/api/wire"
)

// EgressProfiles lists the built-in profiles and the tenant's.
func (c *Client) EgressProfiles(ctx context.Context) iter.Seq2[wire.EgressProfile, error] {
	return list[wire.EgressProfile](ctx, c, get("egress-profiles"), "cursor")
}

// EgressProfile reads a profile.
func (c *Client) EgressProfile(ctx context.Context, name string) (wire.EgressProfile, error) {
	return call[wire.EgressProfile](ctx, c, get("egress-profiles", name))
}

// PutEgressProfile stores a profile, and puts it in force for the sandboxes that have it.
func (c *Client) PutEgressProfile(ctx context.Context, name string, rules wire.EgressRules) (wire.EgressProfile, error) {
	return call[wire.EgressProfile](ctx, c, newRequest(http.MethodPut, rules, "egress-profiles", name))
}

// DeleteEgressProfile deletes a profile that is not in use.
func (c *Client) DeleteEgressProfile(ctx context.Context, name string) error {
	return c.send(ctx, remove("egress-profiles", name))
}

// CheckEgress explains what a profile decides on a request, which is not sent. An empty method is GET.
func (c *Client) CheckEgress(ctx context.Context, profile, method, url string) (wire.EgressCheck, error) {
	return call[wire.EgressCheck](ctx, c, get("egress-profiles", profile, "check").with("method", method).with("url", url))
}

// EgressSettings reads the tenant's default profile and deny list.
func (c *Client) EgressSettings(ctx context.Context) (wire.EgressSettings, error) {
	return call[wire.EgressSettings](ctx, c, get("egress-settings"))
}

// UpdateEgressSettings changes the settings that update names.
func (c *Client) UpdateEgressSettings(ctx context.Context, update wire.UpdateEgressSettings) (wire.EgressSettings, error) {
	return call[wire.EgressSettings](ctx, c, newRequest(http.MethodPatch, update, "egress-settings"))
}

// SuggestEgress drafts the tightest rules that allow what a sandbox has done.
func (c *Client) SuggestEgress(ctx context.Context, sandbox string) (wire.EgressSuggestion, error) {
	return call[wire.EgressSuggestion](ctx, c, get("sandboxes", sandbox, "egress-suggestion"))
}
