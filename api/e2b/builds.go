package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"paddock/api/e2b/envd"
	"paddock/fleet/builds"
	"paddock/fleet/templates"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm"
)

// logPage is how many lines of a build's log one reply has, unless the client asks for another number.
const logPage = 100

func (f *front) reserveBuild(c *call) (reply, error) {
	request, err := decode[struct {
		Name         string   `json:"name"`
		Alias        string   `json:"alias"`
		Tags         []string `json:"tags"`
		Team         string   `json:"teamID"`
		CPUs         int      `json:"cpuCount"`
		MemoryMiB    int      `json:"memoryMB"`
		MaxCPUs      int      `json:"maxCpuCount"`
		MaxMemoryMiB int      `json:"maxMemoryMB"`
		FreeDiskMiB  int      `json:"minFreeDiskMb"`
	}](c)
	switch err := cmp.Or(err, c.checkTeam(request.Team)); {
	case err != nil:
		return reply{}, err
	case request.MaxCPUs != 0 || request.MaxMemoryMiB != 0:
		return reply{}, unsupported("maxCpuCount and maxMemoryMB", "a sandbox of any template can have any size that the plan allows")
	case request.FreeDiskMiB != 0:
		return reply{}, unsupported("minFreeDiskMb", "the native API builds with a disk of any size")
	}
	build, err := f.Builds.Reserve(c.ctx, c.caller, builds.Target{
		Name: cmp.Or(request.Name, request.Alias), Tags: request.Tags, Size: vm.Size{VCPUs: request.CPUs, MemoryMiB: request.MemoryMiB},
	})
	if err != nil {
		return reply{}, err
	}
	return answer(http.StatusAccepted, struct {
		templateNames
		Build string   `json:"buildID"`
		Tags  []string `json:"tags"`
	}{newNames(build.Template, build.Name, false), buildUUID(build.ID), append([]string{}, build.Tags...)})
}

// checkTeam refuses to act in one tenant when another was named.
func (c *call) checkTeam(team string) error {
	if team != "" && team != string(c.caller.Tenant) {
		return fault.Invalidf("the key decides the team, and this one is %s's; unset E2B_TEAM_ID and E2B_PROJECT_ID", c.caller.Tenant)
	}
	return nil
}

// checkBuild hides a build that is not of the path's template.
func (c *call) checkBuild(build builds.Build, err error) error {
	if template := c.path("template"); err == nil && template != string(build.Template) && template != build.Name {
		return fault.Missing("build")
	}
	return err
}

func (f *front) startBuild(c *call) (reply, error) {
	request, err := decode[recipeRequest](c)
	if err != nil {
		return reply{}, err
	}
	build := nativeBuild(c.path("build"))
	if err := c.checkBuild(f.Builds.Build(c.ctx, c.caller, build)); err != nil {
		return reply{}, err
	}
	recipe, err := request.recipe()
	if err == nil {
		_, err = f.Builds.Start(c.ctx, c.caller, build, recipe)
	}
	return reply{status: http.StatusAccepted}, err
}

type buildLine struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Message string    `json:"message"`
	Step    string    `json:"step,omitzero"`
}

func newBuildLine(l builds.Line) buildLine {
	line := buildLine{Time: l.Time.UTC(), Level: "info", Message: l.Text, Step: stepName(l.Step)}
	if l.Level == builds.Error {
		line.Level = "error"
	}
	return line
}

// stepName is how the SDKs find the line of their caller's program that a step came from.
func stepName(step int) string {
	if step == 0 {
		return ""
	}
	return strconv.Itoa(step)
}

type buildReason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitzero"`
}

var buildStates = map[builds.State]string{
	builds.Waiting: "waiting", builds.Queued: "building", builds.Running: "building",
	builds.Succeeded: "ready", builds.Failed: "error", builds.Cancelled: "error",
}

func (f *front) buildStatus(c *call) (reply, error) {
	offset, offsetErr := c.number("logsOffset")
	limit, limitErr := c.number("limit")
	if err := cmp.Or(offsetErr, limitErr); err != nil {
		return reply{}, err
	}
	limit = cmp.Or(limit, logPage)
	build, lines, err := f.Builds.Log(c.ctx, c.caller, nativeBuild(c.path("build")), offset, limit)
	if err := c.checkBuild(build, err); err != nil {
		return reply{}, err
	}
	status := struct {
		Template id.Template  `json:"templateID"`
		Build    string       `json:"buildID"`
		Status   string       `json:"status"`
		Texts    []string     `json:"logs"`
		Lines    []buildLine  `json:"logEntries"`
		Reason   *buildReason `json:"reason,omitzero"`
	}{
		Template: build.Template, Build: buildUUID(build.ID), Status: buildStates[build.State],
		Texts: convertAll(lines, func(l builds.Line) string { return l.Text }), Lines: convertAll(lines, newBuildLine),
	}
	if build.Fault != nil {
		status.Reason = &buildReason{build.Fault.Message, stepName(build.FailedStep)}
	} else if build.State == builds.Cancelled {
		status.Reason = &buildReason{Message: "the build was cancelled"}
	}
	return answer(http.StatusOK, status)
}

type listedBuild struct {
	templateBuild
	Tags       []string   `json:"tags"`
	FinishedAt *time.Time `json:"finishedAt,omitzero"`
}

func newListedBuild(b builds.Build) listedBuild {
	return listedBuild{templateBuild{
		Build: buildUUID(b.ID), Status: buildStates[b.State], CPUs: b.Size.VCPUs, MemoryMiB: b.Size.MemoryMiB, DiskMiB: b.Size.DiskMiB,
		Version: envd.Version, CreatedAt: b.CreatedAt.UTC(), UpdatedAt: or(b.EndedAt, or(b.StartedAt, b.CreatedAt)).UTC(),
	}, append([]string{}, b.Tags...), b.EndedAt}
}

// listBuilds filters each page after it is cut, so one may be short, or empty, and not be the last.
func (f *front) listBuilds(c *call) (reply, error) {
	page, err := c.page()
	if err != nil {
		return reply{}, err
	}
	found, err := f.Builds.Builds(c.ctx, c.caller, c.path("template"), page)
	if err != nil {
		return reply{}, err
	} else if len(found.Items) == 0 && page.Cursor == "" {
		return reply{}, templates.ErrMissing(c.path("template"))
	}
	selects := func(param string, has ...string) bool {
		wanted := c.query.Get(param)
		return wanted == "" || slices.ContainsFunc(strings.Split(wanted, ","), func(one string) bool { return slices.Contains(has, one) })
	}
	found.Items = slices.DeleteFunc(found.Items, func(b builds.Build) bool {
		return !selects("statuses", buildStates[b.State]) || !selects("tags", b.Tags...)
	})
	return answerPage(found, newListedBuild)
}
