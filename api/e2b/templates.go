package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"paddock/api/e2b/envd"
	"paddock/fleet/builds"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

type templateNames struct {
	ID      id.Template `json:"templateID"`
	Names   []string    `json:"names"`
	Aliases []string    `json:"aliases"`
	Public  bool        `json:"public"`
}

func newNames(template id.Template, name string, public bool) templateNames {
	return templateNames{template, []string{name}, []string{name}, public}
}

type templateBuild struct {
	Build     string    `json:"buildID"`
	Status    string    `json:"status"`
	CPUs      int       `json:"cpuCount"`
	MemoryMiB int       `json:"memoryMB"`
	DiskMiB   int       `json:"diskSizeMB"`
	Version   string    `json:"envdVersion"`
	CreatedAt time.Time `json:"createdAt"`
	UpdatedAt time.Time `json:"updatedAt"`
}

// template has the fields of both forms that E2B gives one in.
type template struct {
	templateNames
	templateBuild
	Default     templateBuild `json:"defaultBuild"`
	BuildStatus string        `json:"buildStatus"`
	Builds      int           `json:"buildCount"`
	Platform    bool          `json:"isDefault"`
	// The SDKs demand these, which Paddock does not keep.
	CreatedBy   *struct{}  `json:"createdBy"`
	LastSpawned *time.Time `json:"lastSpawnedAt"`
	Spawns      int        `json:"spawnCount"`
}

func newTemplate(t builds.Template) template {
	build := templateBuild{
		Build: buildUUID(t.Build), Status: buildStates[builds.Succeeded], CPUs: t.Size.VCPUs, MemoryMiB: t.Size.MemoryMiB, DiskMiB: t.Size.DiskMiB,
		Version: envd.Version, CreatedAt: t.CreatedAt.UTC(), UpdatedAt: t.UpdatedAt.UTC(),
	}
	return template{
		templateNames: newNames(t.ID, t.Name, t.Platform), templateBuild: build, Default: build,
		BuildStatus: build.Status, Builds: t.Builds, Platform: t.Platform,
	}
}

// listTemplates gives the tenant's own, all at once, as E2B does. Its plan bounds their number.
func (f *front) listTemplates(c *call) (reply, error) {
	if err := c.checkTeam(c.query.Get("teamID")); err != nil {
		return reply{}, err
	}
	all := []template{}
	for page := (tenants.PageRequest{Limit: tenants.MaxPageSize}); ; {
		found, err := f.Builds.Templates(c.ctx, c.caller, page)
		if err != nil {
			return reply{}, err
		}
		all = append(all, convertAll(slices.DeleteFunc(found.Items, isPlatform), newTemplate)...)
		if page.Cursor = found.Next; page.Cursor == "" {
			return answer(http.StatusOK, all)
		}
	}
}

func isPlatform(t builds.Template) bool { return t.Platform }

func (f *front) pageTemplates(c *call) (reply, error) {
	page, err := c.page()
	if err := cmp.Or(err, c.checkTeam(c.query.Get("teamID"))); err != nil {
		return reply{}, err
	}
	found, err := f.Builds.Templates(c.ctx, c.caller, page)
	if err != nil {
		return reply{}, err
	}
	found.Items = slices.DeleteFunc(found.Items, isPlatform)
	return answerPage(found, newTemplate)
}

// template returns what the path names. A name alone also finds a template that has no default tag.
func (f *front) template(c *call) (builds.Template, error) {
	ref := nativeRef(c.path("template"))
	t, err := f.Builds.Template(c.ctx, c.caller, ref)
	if !fault.Is(err, fault.NotFound) || c.caller.Subject != "" { // such a key cannot read builds
		return t, err
	}
	attempts, _ := f.Builds.Builds(c.ctx, c.caller, ref, tenants.PageRequest{Limit: tenants.MaxPageSize}) // the first error stands
	for _, build := range attempts.Items {
		if build.State == builds.Succeeded {
			return f.Builds.Template(c.ctx, c.caller, string(build.ID))
		}
	}
	return t, err
}

func (f *front) getTemplate(c *call) (reply, error) {
	t, err := f.template(c)
	if err != nil {
		return reply{}, err
	}
	return answer(http.StatusOK, newTemplate(t))
}

func (f *front) findAlias(c *call) (reply, error) {
	t, err := f.template(c)
	if fault.Is(err, fault.NotFound) {
		checkpoint, snapshotErr := f.findSnapshot(c, c.path("template"))
		t, err = builds.Template{ID: id.Template(checkpoint.ID), Name: checkpoint.Name}, snapshotErr
	}
	if fault.Is(err, fault.Forbidden) { // the SDKs take a 403 to mean that the name is another team's
		cause := fault.From(err)
		err = fault.New(fault.Invalid, cause.Code, "%s", cause.Message)
	}
	if err != nil {
		return reply{}, err
	}
	return answer(http.StatusOK, newNames(t.ID, t.Name, t.Platform))
}

func (f *front) deleteTemplate(c *call) (reply, error) {
	if err := c.noFields(); err != nil {
		return reply{}, err
	}
	ref := c.path("template")
	if checkpointID(ref).Valid() {
		return noContent, f.deleteSnapshots(c, ref)
	}
	if _, err := f.template(c); fault.Is(err, fault.NotFound) {
		if err := f.deleteSnapshots(c, ref); !fault.Is(err, fault.NotFound) {
			return noContent, err
		}
	}
	return noContent, f.Builds.DeleteTemplate(c.ctx, c.caller, ref)
}

func (f *front) listTags(c *call) (reply, error) {
	t, err := f.template(c)
	if err != nil {
		return reply{}, err
	}
	type tag struct {
		Name      string    `json:"tag"`
		Build     string    `json:"buildID"`
		CreatedAt time.Time `json:"createdAt"`
	}
	return answer(http.StatusOK, convertAll(t.Tags, func(t builds.Tag) tag { return tag{t.Name, buildUUID(t.Build), t.MovedAt.UTC()} }))
}

func (f *front) tag(c *call) (reply, error) {
	request, err := decode[struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}](c)
	if err := cmp.Or(err, required("target", request.Target)); err != nil {
		return reply{}, err
	}
	t, err := f.Builds.Tag(c.ctx, c.caller, nativeRef(request.Target), request.Tags)
	if err != nil {
		return reply{}, err
	}
	return answer(http.StatusCreated, struct {
		Build string   `json:"buildID"`
		Tags  []string `json:"tags"`
	}{buildUUID(t.Build), append([]string{}, request.Tags...)})
}

func (f *front) untag(c *call) (reply, error) {
	request, err := decode[struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}](c)
	if err := cmp.Or(err, required("name", request.Name)); err != nil {
		return reply{}, err
	}
	return noContent, f.Builds.Untag(c.ctx, c.caller, request.Name, request.Tags)
}

func required(field, value string) error {
	if value == "" {
		return fault.Invalidf("%s is missing", field)
	}
	return nil
}
