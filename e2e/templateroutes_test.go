package e2e

import (
	"strings"
	"testing"

	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/tenants"
)

func init() {
	const (
		read, write = tenants.SandboxesRead, tenants.TemplatesWrite

		template = " /v1/templates/{template}"
		build    = " /v1/builds/{build}"
	)
	routeWitnesses = append(routeWitnesses, "/v1/templates", "/v1/builds")
	routeSets = append(routeSets, routeSet{
		// These builds change no file, and so need no VM.
		objects: func(t *testing.T, maker *stack.Tenant, ids, names map[string]string) {
			made := stack.Must(maker.BuildTemplate(t.Context(), wire.CreateBuild{Name: "walk", Dockerfile: "FROM paddock/base\nENV A=b"}, nil))(t)
			const contents = "the owner's"
			ids["build"], ids["template"], names["tag"] = made.ID, made.TemplateID, "v1"
			ids["upload"] = stack.Must(maker.UploadForBuild(t.Context(), strings.NewReader(contents), int64(len(contents))))(t)
		},
		cases: []routeCase{
			{call: "GET /v1/templates", scope: read, alsoScope: write, reach: ownList, shared: true, shows: "{template}"},
			{call: "GET" + template, scope: read, alsoScope: write, shared: true, shows: "{build}"},
			{call: "GET /v1/builds", scope: read, alsoScope: write, reach: ownList, shared: true, shows: "{build}"},
			{call: "GET" + build, scope: read, alsoScope: write, shared: true, shows: "succeeded"},
			{call: "GET" + build + "/log", scope: read, alsoScope: write, shared: true, shows: "ENV A=b"},
			{call: "GET" + build + "/events", scope: read, alsoScope: write, shared: true, shows: "event: line"},
			{call: "GET /v1/uploads/{upload}", scope: write, shared: true, shows: "{upload}"},
			{call: "PUT /v1/uploads/{upload}", body: "the owner's", scope: write, reach: ownName, shared: true, action: "upload.put", target: "{upload}"},
			{call: "POST" + build + "/cancel", scope: write, shared: true, shows: "succeeded", action: "build.cancel", target: "{build}"},
			{call: "PATCH" + template, body: `{"pool_size":0}`, scope: write, shared: true, action: "template.pool", target: "{template}"},
			{call: "PUT" + template + "/tags/{tag}", scope: write, shared: true, shows: `"v1"`, action: "template.tag", target: "{template}"},
			{call: "DELETE" + template + "/tags/{tag}", scope: write, shared: true, action: "template.untag", target: "{template}"},
			{
				call: "POST /v1/builds", body: `{"name":"walk","template":"base"}`, otherBody: `{"name":"other","template":"base"}`, scope: write,
				reach: ownName, shared: true, shows: "succeeded", action: "build.create",
			},
			{call: "DELETE" + build, scope: write, shared: true, action: "build.delete", target: "{build}"},
			{call: "DELETE" + template, scope: write, shared: true, action: "template.delete", target: "{template}"},
		},
	})
}
