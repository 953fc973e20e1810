package e2b

import (
	"cmp"
	"slices"
	"strings"

	"paddock/fleet/builds"
	"paddock/fleet/templates"
	"paddock/tenants/fault"
)

// buildUser is who E2B runs steps as, until one of them says otherwise.
const buildUser = "user"

// stockImages are E2B's own, which its SDKs start from by default, and the templates that stand for them.
var stockImages = map[string]string{"e2bdev/base": templates.Base, "e2bdev/code-interpreter": "code-interpreter-v1"}

type recipeRequest struct {
	Image    string   `json:"fromImage"`
	Template string   `json:"fromTemplate"`
	Registry registry `json:"fromImageRegistry"`
	Force    bool     `json:"force"`
	Steps    []step   `json:"steps"`
	Start    string   `json:"startCmd"`
	Ready    string   `json:"readyCmd"`
}

type registry struct {
	Type           string `json:"type"`
	Username       string `json:"username"`
	Password       string `json:"password"`
	ServiceAccount string `json:"serviceAccountJson"`
	AWSKeyID       string `json:"awsAccessKeyId"`
	AWSKey         string `json:"awsSecretAccessKey"`
	AWSRegion      string `json:"awsRegion"`
}

type step struct {
	Type  builds.StepKind `json:"type"`
	Args  []string        `json:"args"`
	Hash  string          `json:"filesHash"`
	Force bool            `json:"force"`
	// The SDK has acted on these in making its upload.
	ForceUpload     bool `json:"forceUpload"`
	ResolveSymlinks bool `json:"resolveSymlinks"`
	Gzip            bool `json:"gzip"`
}

func (r recipeRequest) recipe() (recipe builds.Recipe, err error) {
	recipe = builds.Recipe{Image: r.Image, Template: nativeRef(r.Template), User: buildUser, Start: r.Start, Ready: r.Ready, NoCache: r.Force}
	if stock, ok := stockImages[strings.TrimSuffix(r.Image, ":latest")]; r.Template == "" && (ok || strings.HasPrefix(r.Image, templates.Prefix)) {
		recipe.Image, recipe.Template = "", cmp.Or(stock, r.Image)
	}
	if recipe.Registry, err = r.Registry.credentials(); err != nil {
		return recipe, err
	}
	for i, s := range r.Steps {
		native, ok := s.native()
		if !ok {
			return recipe, fault.Invalidf("step %d is no RUN, COPY, ENV, ARG, WORKDIR or USER with the right number of args", i+1)
		}
		recipe.Steps = append(recipe.Steps, native)
	}
	return recipe, nil
}

func (r registry) credentials() (builds.Credentials, error) {
	switch {
	case r == registry{}:
		return builds.Credentials{}, nil
	case r.Type == "registry":
		return builds.Credentials{Username: r.Username, Password: r.Password}, nil
	case r.Type == "gcp":
		return builds.Credentials{Username: "_json_key", Password: r.ServiceAccount}, nil
	case r.Type == "aws":
		return builds.Credentials{}, unsupported("AWS keys for a registry", "give the username AWS, and the password that `aws ecr get-login-password` prints")
	}
	return builds.Credentials{}, unsupported("the registry type "+quote(r.Type), "")
}

func (s step) native() (builds.Step, bool) {
	native, count := builds.Step{Kind: s.Type, NoCache: s.Force}, len(s.Args)
	args := slices.Concat(s.Args, make([]string, 4))
	switch s.Type {
	case builds.Run:
		native.Command, native.User = args[0], args[1]
		return native, count == 1 || count == 2
	case builds.Copy:
		native.Upload, native.Sources, native.Path, native.Owner, native.Mode = s.Hash, args[:1], args[1], args[2], args[3]
		return native, count >= 2 && count <= 4
	case builds.Env, builds.Arg:
		for i := 0; i < count; i += 2 {
			native.Vars = append(native.Vars, builds.Var{Name: args[i], Value: args[i+1]})
		}
		return native, count > 0 && count%2 == 0
	case builds.Workdir:
		native.Path = args[0]
	case builds.User:
		native.User = args[0]
	default:
		return native, false
	}
	return native, count == 1
}
