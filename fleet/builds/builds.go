// Package builds makes templates, and is the way in to them for every front.
package builds

import (
	"context"
	"io"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
)

// Service checks the caller's scope and writes the audit log itself.
type Service struct{}

var errSoon = fault.New(fault.Unavailable, "builds_unavailable", "builds are not available")

// Submit is Reserve and Start in one transaction.
func (s *Service) Submit(ctx context.Context, caller tenants.Caller, key idempotency.Key, target Target, recipe Recipe) (Build, error) {
	return Build{}, errSoon
}

// Reserve makes a build that waits for its recipe. A name keeps its template ID from build to build.
func (s *Service) Reserve(ctx context.Context, caller tenants.Caller, target Target) (Build, error) {
	return Build{}, errSoon
}

// Start queues a reserved build. Repeating it with the same recipe is harmless.
func (s *Service) Start(ctx context.Context, caller tenants.Caller, build id.Build, recipe Recipe) (Build, error) {
	return Build{}, errSoon
}

// Build returns a build.
func (s *Service) Build(ctx context.Context, caller tenants.Caller, build id.Build) (Build, error) {
	return Build{}, errSoon
}

// Builds lists builds, newest first: all, or those of a template's name or ID, even if none has succeeded.
func (s *Service) Builds(ctx context.Context, caller tenants.Caller, template string, page tenants.PageRequest) (tenants.Page[Build], error) {
	return tenants.Page[Build]{}, errSoon
}

// Cancel ends a build. One that has ended is left as it is.
func (s *Service) Cancel(ctx context.Context, caller tenants.Caller, build id.Build) (Build, error) {
	return Build{}, errSoon
}

// DeleteBuild deletes a build that has ended and has no tag.
func (s *Service) DeleteBuild(ctx context.Context, caller tenants.Caller, build id.Build) error {
	return errSoon
}

// Log returns a build with up to limit lines from offset on; 0 is the default limit.
// If the build has ended and the lines are fewer than the limit, they are the last.
func (s *Service) Log(ctx context.Context, caller tenants.Caller, build id.Build, offset, limit int) (Build, []Line, error) {
	return Build{}, nil, errSoon
}

// Follow passes on the log from offset until the build ends, and returns the build.
// It calls each at once and then at least every second, with no lines if there are none.
func (s *Service) Follow(ctx context.Context, caller tenants.Caller, build id.Build, offset int, each func([]Line) error) (Build, error) {
	return Build{}, errSoon
}

// HasUpload reports whether the tenant has an upload under a hash, and keeps it from expiring.
// The hash is the client's: 1 to 128 letters, digits, - and _.
func (s *Service) HasUpload(ctx context.Context, caller tenants.Caller, hash string) (bool, error) {
	return false, errSoon
}

// Upload stores a tar under a hash, in place of any earlier one, and returns its size.
func (s *Service) Upload(ctx context.Context, caller tenants.Caller, hash string, body io.Reader) (int64, error) {
	return 0, errSoon
}

// Template resolves a name, name:tag, a template's ID, ID:tag or a build's ID, as fleet.Spec.Template does.
// The fault for none is NotFound.
func (s *Service) Template(ctx context.Context, caller tenants.Caller, ref string) (Template, error) {
	return Template{}, errSoon
}

// Templates lists the tenant's templates, newest first. The last page ends with the platform's.
func (s *Service) Templates(ctx context.Context, caller tenants.Caller, page tenants.PageRequest) (tenants.Page[Template], error) {
	return tenants.Page[Template]{}, errSoon
}

// DeleteTemplate deletes a template, by name or ID, with its builds. Its sandboxes and their snapshots are not affected.
func (s *Service) DeleteTemplate(ctx context.Context, caller tenants.Caller, template string) error {
	return errSoon
}

// SetPool says how many VMs of a template's default tag are kept ready.
func (s *Service) SetPool(ctx context.Context, caller tenants.Caller, template string, size int) (Template, error) {
	return Template{}, errSoon
}

// Tag moves tags to the build that ref resolves to.
func (s *Service) Tag(ctx context.Context, caller tenants.Caller, ref string, tags []string) (Template, error) {
	return Template{}, errSoon
}

// Untag removes tags from a template. One that it lacks is no error.
func (s *Service) Untag(ctx context.Context, caller tenants.Caller, template string, tags []string) error {
	return errSoon
}
