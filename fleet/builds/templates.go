package builds

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/builds/internal/queries"
	"paddock/fleet/templates"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
)

// What one template may have.
const (
	MaxTags     = 100
	MaxPoolSize = 100
)

func platformTemplate(s templates.Selection) Template {
	return Template{ID: id.Template(s.Name), Name: s.Name, Platform: true, Size: s.Size}
}

func (t *txn) listTemplates(template string, build id.Build, window tenants.Window) ([]Template, error) {
	rows, err := t.q.ListTemplates(t.ctx, queries.ListTemplatesParams{
		Template: template, Build: string(build), BeforeTime: window.Time, BeforeID: window.ID, FetchRows: window.Fetch(),
	})
	if err != nil {
		return nil, err
	}
	items, ids := make([]Template, len(rows)), make([]string, len(rows))
	for i, row := range rows {
		ids[i], items[i] = string(row.ID), Template{
			ID: row.ID, Name: row.Name, Build: row.BuildID, Size: newSize(row.Vcpus, row.MemoryMib, row.DiskMib),
			Builds: int(row.Builds), PoolSize: int(row.PoolSize), CreatedAt: row.CreatedAt, UpdatedAt: row.UpdatedAt,
		}
	}
	tags, err := t.q.TagsOf(t.ctx, ids)
	for _, tag := range tags {
		owner := &items[slices.Index(ids, string(tag.TemplateID))]
		owner.Tags = append(owner.Tags, Tag{Name: tag.Tag, Build: tag.BuildID, MovedAt: tag.MovedAt})
	}
	return items, err
}

func (t *txn) template(text string) (Template, error) {
	ref, err := templates.ParseRef(text)
	if err != nil {
		return Template{}, err
	}
	if _, platform := templates.Platform(ref.Template); platform || ref.Tag != "" || ref.Build != "" {
		selected, err := templates.Select(t.ctx, t.tx, text)
		if err != nil || platform {
			return platformTemplate(selected), err
		}
		ref = templates.Ref{Template: string(selected.Template), Build: selected.Build}
	}
	all, _ := tenants.PageRequest{}.Window() // the zero request is valid
	found, err := t.listTemplates(ref.Template, ref.Build, all)
	if err == nil && len(found) == 0 {
		err = templates.ErrMissing(text)
	}
	if err != nil {
		return Template{}, err
	}
	return found[0], nil
}

// own finds a tenant's template by its name or ID alone, even if no build of it has succeeded.
func (t *txn) own(text string) (id.Template, error) {
	ref, err := templates.ParseRef(text)
	if _, platform := templates.Platform(ref.Template); platform {
		return "", errPlatform(ref.Template)
	}
	if err != nil {
		return "", err
	}
	if ref.Tag != "" || ref.Build != "" {
		return "", fault.Invalidf("give a template's name or ID alone, with no tag or build")
	}
	found, err := t.q.FindTemplate(t.ctx, ref.Template)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", templates.ErrMissing(text)
	}
	return found, err
}

func errPlatform(name string) error {
	return fault.New(fault.Forbidden, "platform_template", "%s is the platform's and cannot be changed; build a template of your own from it", name)
}

// Template resolves a name, name:tag, a template's ID, ID:tag or a build's ID, as fleet.Spec.Template does,
// except that a name alone needs no default tag. The fault for none is NotFound.
func (s *Service) Template(ctx context.Context, caller tenants.Caller, ref string) (Template, error) {
	return guarded(ctx, s, caller, readsTemplates, "template.read", ref, func(t *txn) (Template, error) { return t.template(ref) })
}

// Templates lists the tenant's templates, newest first. The last page ends with the platform's.
func (s *Service) Templates(ctx context.Context, caller tenants.Caller, page tenants.PageRequest) (tenants.Page[Template], error) {
	return guarded(ctx, s, caller, readsTemplates, "template.list", "", func(t *txn) (found tenants.Page[Template], err error) {
		window, err := page.Window()
		if err != nil {
			return found, err
		}
		items, err := t.listTemplates("", "", window)
		found = tenants.NewPage(window, items, func(one Template) (time.Time, string) { return one.CreatedAt, string(one.ID) })
		for _, name := range templates.PlatformNames() {
			if selected, _ := templates.Platform(name); found.Next == "" {
				found.Items = append(found.Items, platformTemplate(selected))
			}
		}
		return found, err
	})
}

// DeleteTemplate deletes a template, by name or ID, with its builds. Its sandboxes and their snapshots are not affected.
func (s *Service) DeleteTemplate(ctx context.Context, caller tenants.Caller, template string) error {
	running, err := change(ctx, s, caller, "template.delete", template, func(t *txn) ([]id.Build, error) {
		found, err := t.own(template)
		if err != nil {
			return nil, err
		}
		running, err := t.q.StartedBuilds(ctx, found)
		return running, errors.Join(err, t.q.DeleteTemplate(ctx, found), t.wakeQueued())
	})
	if err != nil {
		return err
	}
	for _, build := range running {
		s.closeWorkshops(ctx, caller.Tenant, build)
	}
	return nil
}

// SetPool says how many VMs of a template's default tag are kept ready.
// A tenant's pools together hold no more than it could run.
func (s *Service) SetPool(ctx context.Context, caller tenants.Caller, template string, size int) (Template, error) {
	return change(ctx, s, caller, "template.pool", template, func(t *txn) (Template, error) {
		if size < 0 || size > MaxPoolSize {
			return Template{}, fault.Invalidf("pool_size must be from 0 to %d", MaxPoolSize)
		}
		found, err := t.own(template)
		if err != nil {
			return Template{}, err
		}
		before, err := t.template(template)
		if err == nil && size > before.PoolSize {
			err = t.admitPool(found, size)
		}
		if err == nil {
			err = t.q.SetPool(ctx, queries.SetPoolParams{ID: found, PoolSize: int32(size)})
		}
		if err != nil {
			return Template{}, err
		}
		return t.template(template)
	})
}

func (t *txn) admitPool(template id.Template, size int) error {
	terms, err := quota.TermsOf(t.ctx, t.tx, t.caller.Tenant)
	if err != nil {
		return err
	}
	others, err := t.q.OtherPools(t.ctx, template)
	if most := terms.Limits.Of(quota.Sandboxes); err == nil && others+int64(size) > most {
		refusal := fault.New(fault.Limited, quota.CodeExceeded,
			"your limit %s is %d (plan %s), which bounds your pools too, and the others hold %d", quota.Sandboxes, most, terms.Plan.Name, others)
		refusal.Retryable = false
		return refusal
	}
	return errors.Join(err, terms.Holds.Refusal())
}

// Tag moves tags to the build that ref resolves to.
func (s *Service) Tag(ctx context.Context, caller tenants.Caller, ref string, tags []string) (Template, error) {
	return change(ctx, s, caller, "template.tag", ref, func(t *txn) (Template, error) {
		tags, err := normalTags(tags)
		if err != nil {
			return Template{}, err
		}
		selected, err := templates.Select(ctx, t.tx, ref)
		switch {
		case err != nil:
			return Template{}, err
		case selected.Build == "":
			return Template{}, errPlatform(selected.Name)
		case len(tags) == 0:
			return Template{}, fault.Invalidf("give at least one tag")
		}
		if err := t.checkTagRoom(selected.Template, tags); err != nil {
			return Template{}, err
		}
		if err := t.q.MoveTags(ctx, queries.MoveTagsParams{Template: selected.Template, Build: string(selected.Build), Tags: tags}); err != nil {
			return Template{}, err
		}
		return t.template(string(selected.Build))
	})
}

func (t *txn) checkTagRoom(template id.Template, tags []string) error {
	count, err := t.q.CountTagsWith(t.ctx, queries.CountTagsWithParams{TemplateID: template, Tags: tags})
	if err == nil && count > MaxTags {
		return errTooManyTags()
	}
	return err
}

func errTooManyTags() error {
	return fault.New(fault.Conflict, "too_many_tags", "a template can have %d tags; remove one first", MaxTags)
}

// Untag removes tags from a template. One that it lacks is no error.
func (s *Service) Untag(ctx context.Context, caller tenants.Caller, template string, tags []string) error {
	_, err := change(ctx, s, caller, "template.untag", template, func(t *txn) (found id.Template, err error) {
		if tags, err = normalTags(tags); err != nil {
			return "", err
		}
		if found, err = t.own(template); err != nil {
			return "", err
		}
		return found, t.q.RemoveTags(ctx, queries.RemoveTagsParams{Template: found, Tags: tags})
	})
	return err
}
