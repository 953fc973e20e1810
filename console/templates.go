package console

import (
	"paddock/fleet/builds"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/members"
	"paddock/web"
)

const latestBuilds = 10

func (s *server) templateRoutes() {
	s.team("GET /templates", members.Viewer, s.listTemplates)
	s.team("GET /templates/{template}", members.Viewer, s.showTemplate)
	s.team("POST /templates/{template}/pool", members.Developer, s.setPool).orShow(s.showTemplate)
	s.team("POST /templates/{template}/delete", members.Developer, s.deleteTemplate).orShow(s.showTemplate)
}

func (s *server) listTemplates(v *visit) error {
	page, err := s.Builds.Templates(v.ctx, v.caller, v.pageRequest())
	if err != nil {
		return err
	}
	latest, err := s.Builds.Builds(v.ctx, v.caller, "", tenants.PageRequest{Limit: latestBuilds})
	if err != nil {
		return err
	}
	return v.page(web.TemplatesPage(web.Templates{
		Rows: each(page.Items, templateRow), Builds: each(latest.Items, buildRow), Paging: v.paging(v.path("/templates"), page.Next),
		MayBuild: v.caller.Has(tenants.TemplatesWrite),
	}))
}

func templateRow(t builds.Template) web.TemplateRow {
	return web.TemplateRow{
		ID: string(t.ID), Name: t.Name, Size: sizeText(t.Size), Platform: t.Platform, Pool: t.PoolSize, Updated: t.UpdatedAt,
		Tags: each(t.Tags, func(tag builds.Tag) string { return tag.Name }),
	}
}

// ownTemplate finds the team's template that the path names. The platform's have no page.
func (s *server) ownTemplate(v *visit) (builds.Template, error) {
	template, err := s.Builds.Template(v.ctx, v.caller, v.param("template"))
	if fault.Is(err, fault.NotFound) { // it may lack only the default tag
		all, listErr := s.Builds.Templates(v.ctx, v.caller, tenants.PageRequest{Limit: tenants.MaxPageSize})
		for _, other := range all.Items {
			if string(other.ID) == v.param("template") {
				return other, listErr
			}
		}
	}
	if template.Platform {
		return template, fault.Missing("template")
	}
	return template, err
}

func (s *server) showTemplate(v *visit) error {
	template, err := s.ownTemplate(v)
	if err != nil {
		return err
	}
	page, err := s.Builds.Builds(v.ctx, v.caller, string(template.ID), v.pageRequest())
	if err != nil {
		return err
	}
	return v.page(web.TemplatePage(web.Template{
		TemplateRow: templateRow(template), Build: string(template.Build), Disk: mebibytes(template.Size.DiskMiB),
		Builds: each(page.Items, buildRow), Paging: v.paging(v.path("/templates/"+string(template.ID)), page.Next),
		PoolForm: v.formNamed("pool"), Refusal: v.refusal(), MayBuild: v.caller.Has(tenants.TemplatesWrite),
	}))
}

func (s *server) setPool(v *visit) error {
	size, err := v.number("size")
	if err != nil {
		return err
	}
	template, err := s.Builds.SetPool(v.ctx, v.caller, v.param("template"), size)
	if err != nil {
		return err
	}
	return v.done(v.path("/templates/"+string(template.ID)), web.Plural(size, "VM is", "VMs are")+" kept ready from now on.")
}

func (s *server) deleteTemplate(v *visit) error {
	template, err := s.ownTemplate(v)
	if err != nil {
		return err
	}
	if v.value("confirm") != template.Name {
		return fault.Invalidf("type the template's name to delete it")
	}
	if err := s.Builds.DeleteTemplate(v.ctx, v.caller, string(template.ID)); err != nil {
		return err
	}
	return v.done(v.path("/templates"), "The template is deleted.")
}
