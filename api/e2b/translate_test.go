package e2b

import (
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"paddock/fleet/builds"
	"paddock/tenants/id"
)

func TestBuildIDsAreUUIDs(t *testing.T) {
	for _, build := range []id.Build{id.New[id.Build](), "bd00000000000000000001", "bdzzzzzzzzzzzzzzzzzzzz"} {
		if uuid := buildUUID(build); !uuidPattern.MatchString(uuid) || nativeRef("app:"+uuid) != "app:"+string(build) {
			t.Errorf("%s became %s, and then %s", build, uuid, nativeBuild(uuid))
		}
	}
	for _, ref := range []string{"app", "app:v1", "app:ffffffff-ffff-4fff-8fff-ffffffffffff"} {
		if got := nativeRef(ref); got != ref {
			t.Errorf("%s became %s", ref, got)
		}
	}
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("odd key&", "100% +a=b/é")
	f.Fuzz(func(t *testing.T, name, value string) {
		_, _ = parseMetadata(name)
		got, err := parseMetadata(url.Values{url.PathEscape(name): {url.PathEscape(value)}}.Encode())
		if err != nil || len(got) != 1 || got[name] != value {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func recipeOf(body string) (builds.Recipe, error) {
	request, err := decode[recipeRequest](&call{body: []byte(body)})
	if err != nil {
		return builds.Recipe{}, err
	}
	return request.recipe()
}

func TestRecipes(t *testing.T) {
	for body, want := range map[string]builds.Recipe{
		`{"fromImage":"e2bdev/base:latest","force":true}`: {Template: "base", NoCache: true},
		`{"fromImage":"paddock/app:v1"}`:                  {Template: "paddock/app:v1"},
		`{"fromImage":"registry.test/app","fromImageRegistry":{"type":"gcp","serviceAccountJson":"{}"}}`: {
			Image: "registry.test/app", Registry: builds.Credentials{Username: "_json_key", Password: "{}"},
		},
		`{"fromTemplate":"app","startCmd":"serve","readyCmd":"true","steps":[
			{"type":"RUN","args":["make","root"],"force":true},
			{"type":"COPY","args":["src/*","/app","user","0755"],"filesHash":"abc","forceUpload":null,"gzip":true},
			{"type":"ENV","args":["A","1","B",""]},{"type":"WORKDIR","args":["/app"]},{"type":"USER","args":["root"]}]}`: {
			Template: "app", Start: "serve", Ready: "true", Steps: []builds.Step{
				{Kind: builds.Run, Command: "make", User: "root", NoCache: true},
				{Kind: builds.Copy, Sources: []string{"src/*"}, Path: "/app", Owner: "user", Mode: "0755", Upload: "abc"},
				{Kind: builds.Env, Vars: []builds.Var{{Name: "A", Value: "1"}, {Name: "B"}}},
				{Kind: builds.Workdir, Path: "/app"},
				{Kind: builds.User, User: "root"},
			},
		},
	} {
		want.User = "user"
		got, err := recipeOf(body)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", body, err, diff)
		}
	}
	for body, words := range map[string]string{
		`{"steps":[{"type":"RUN","args":["a"]},{"type":"ENV","args":["A"]}]}`: "step 2",
		`{"steps":[{"type":"COPY"}]}`:                                         "step 1",
		`{"steps":[{"type":"EXPOSE","args":["80"]}]}`:                         "step 1",
		`{"steps":[{"type":"RUN","surprise":1}]}`:                             `"surprise"`,
		`{"fromImageRegistry":{"type":"aws","awsSecretAccessKey":"hunter2"}}`: "get-login-password",
		`{"fromImageRegistry":{"password":["hunter2"]}}`:                      "password cannot be this array",
	} {
		if _, err := recipeOf(body); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", body, err, words)
		}
	}
}
