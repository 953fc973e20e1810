package builds

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"paddock/fleet"
	"paddock/fleet/builds/dockerfile"
	"paddock/fleet/templates/startup"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/vm/guestpb"
)

const (
	rootUser    = "root"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxSources  = 256
)

// action is a step of either kind of recipe, with its variables expanded.
// A Workdir that is empty, like the start of a relative path, is the user's home.
type action struct {
	dockerfile.Step
	command string // for the sandbox's shell, in place of Argv
	upload  string // the hash of what Copy reads, if it has one
	noCache bool
}

// script is what a recipe does to its source.
type script struct {
	actions []action
	final   dockerfile.State
	// start is a Dockerfile's own CMD and ENTRYPOINT, if it has either. An image's are not run.
	start *string
}

func (s source) plan(r Recipe, base dockerfile.State) (script, error) {
	if s.file == nil {
		if s.template == "" || base.User == "" {
			base.User = cmp.Or(r.User, base.User)
		}
		return planSteps(r, base)
	}
	steps, final, err := s.file.Plan(base)
	planned := script{final: final}
	for _, step := range steps {
		planned.actions = append(planned.actions, action{Step: step, upload: r.Context})
		if word := strings.ToUpper(strings.Fields(step.Text)[0]); word == "CMD" || word == "ENTRYPOINT" {
			planned.start = new(startup.Quote(final.Command()...))
		}
	}
	return planned, explainDockerfile(err)
}

// place names the nth action, from 1, for a fault.
func (a action) place(n int) string {
	place := fmt.Sprintf("step %d", n)
	if a.Line > 0 {
		place += fmt.Sprintf(", Dockerfile line %d", a.Line)
	}
	return fmt.Sprintf("%s (%s)", place, shorten(a.Text, 80))
}

func shorten(text string, runes int) string {
	text = strings.Join(strings.Fields(text), " ")
	if short := fmt.Sprintf("%.*s", runes, text); short != text {
		return short + "…"
	}
	return text
}

// stepPlanner does for a list of steps what package dockerfile does for a Dockerfile.
type stepPlanner struct {
	env, args     map[string]string
	user, workdir string
	userOwns      bool // what COPY makes
}

func planSteps(r Recipe, base dockerfile.State) (script, error) {
	p := stepPlanner{env: envMap(base.Env), args: map[string]string{}, user: base.User, workdir: base.Workdir, userOwns: r.User != ""}
	var planned script
	for i, step := range r.Steps {
		a, err := p.apply(step)
		if err != nil {
			return planned, within(fmt.Sprintf("step %d", i+1), err)
		}
		a.Env, a.User, a.Workdir, a.noCache = envList(p.visible()), cmp.Or(a.User, p.user), p.workdir, step.NoCache
		planned.actions = append(planned.actions, a)
	}
	planned.final = dockerfile.State{Env: envList(p.env), User: p.user, Workdir: p.workdir}
	return planned, nil
}

// visible returns what a step sees. An ENV hides an ARG of the same name.
func (p *stepPlanner) visible() map[string]string {
	all := maps.Clone(p.args)
	maps.Copy(all, p.env)
	return all
}

func (p *stepPlanner) apply(step Step) (a action, err error) {
	if err := step.check(); err != nil {
		return a, err
	}
	a.Kind = dockerfile.KindSet
	var words []string
	switch step.Kind {
	case Run:
		a.Kind, a.command, a.User, words = dockerfile.KindRun, step.Command, step.User, []string{step.Command}
	case Copy:
		a.Kind, a.upload, words = dockerfile.KindCopy, step.Upload, append(slices.Clone(step.Sources), step.Path)
		a.Copy, err = p.copy(step)
	case Env, Arg:
		for _, v := range step.Vars {
			words = append(words, v.Name)
		}
		err = p.set(step)
	case Workdir:
		p.workdir = cmp.Or(p.workdir, usualHome(p.user))
		p.workdir = p.resolve(step.Path)
		a.Kind, words = dockerfile.KindWorkdir, []string{step.Path}
	case User:
		p.user, words = step.User, []string{step.User}
	}
	a.Text = string(step.Kind) + " " + strings.Join(words, " ")
	return a, cmp.Or(err, tenants.CheckName("the working folder", p.workdir, guestpb.MaxPathBytes))
}

func (step Step) check() error {
	complete, known := map[StepKind]bool{
		Run: strings.TrimSpace(step.Command) != "", Copy: step.Upload != "" && len(step.Sources) > 0 && step.Path != "",
		Env: len(step.Vars) > 0, Arg: len(step.Vars) > 0, Workdir: step.Path != "", User: step.User != "",
	}[step.Kind]
	switch {
	case !known:
		return fault.Invalidf("the instruction %.40q is not supported", step.Kind)
	case !complete:
		return fault.Invalidf("%s lacks an argument", step.Kind)
	case len(step.Sources) > maxSources:
		return fault.Invalidf("COPY can have at most %d sources", maxSources)
	}
	err := cmp.Or(
		tenants.CheckText("the command", step.Command, guestpb.MaxArgBytes), tenants.CheckName("the path", step.Path, guestpb.MaxPathBytes),
		tenants.CheckName("the user", step.User, guestpb.MaxIDBytes), tenants.CheckName("the owner", step.Owner, guestpb.MaxIDBytes),
		tenants.CheckName("the mode", step.Mode, guestpb.MaxIDBytes))
	for _, source := range step.Sources {
		err = cmp.Or(err, tenants.CheckName("a source", source, guestpb.MaxPathBytes))
	}
	for _, v := range step.Vars {
		err = cmp.Or(err, fleet.CheckEnv(map[string]string{v.Name: v.Value}))
	}
	return err
}

// usualHome is where a first WORKDIR that is relative starts, which must be known before any guest runs.
func usualHome(user string) string {
	if name, _, _ := strings.Cut(user, ":"); name != "" && name != rootUser && name != "0" {
		return "/home/" + name
	}
	return "/root"
}

func (p *stepPlanner) resolve(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(p.workdir, name)
}

func (p *stepPlanner) copy(step Step) (*dockerfile.Copy, error) {
	c := &dockerfile.Copy{Sources: step.Sources, Dest: p.resolve(step.Path), Chown: step.Owner, KeepLinks: true}
	if p.userOwns {
		c.Chown = cmp.Or(c.Chown, p.user)
	}
	if _, last := path.Split(step.Path); c.Dest != "/" && (last == "" || last == "." || last == "..") {
		c.Dest += "/"
	}
	if step.Mode != "" {
		mode, err := strconv.ParseUint(step.Mode, 8, 12)
		if err != nil {
			return nil, fault.Invalidf("the mode must be in octal, such as 755, not %q", step.Mode)
		}
		c.Mode = new(uint32(mode))
	}
	return c, nil
}

var variable = regexp.MustCompile(`\$(?:[A-Za-z_]\w*|\{[A-Za-z_]\w*\})`)

// set gives each value the variables as they were before the step.
func (p *stepPlanner) set(step Step) error {
	before, into := p.visible(), p.env
	if step.Kind == Arg {
		into = p.args
	}
	if _, ok := before["PATH"]; !ok {
		before["PATH"] = defaultPath
	}
	room := 2 * fleet.MaxEnvBytes
	for _, v := range step.Vars {
		into[v.Name] = variable.ReplaceAllStringFunc(v.Value, func(use string) string {
			value := before[strings.Trim(use, "${}")]
			if room -= len(value); room < 0 {
				return ""
			}
			return value
		})
	}
	if room < 0 {
		return fault.Invalidf("the variables are longer than %d bytes once expanded", fleet.MaxEnvBytes)
	}
	return fleet.CheckEnv(p.visible())
}

func envMap(list []string) map[string]string {
	env := map[string]string{}
	for _, pair := range list {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}

func envList(env map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

var addsUser = regexp.MustCompile(`\b(useradd|adduser|groupadd|addgroup)\b`)

// makesUsers reports whether the steps seem to make users of their own. The default
// user is then added after them, so that it takes no name or number that they want.
func (s script) makesUsers() bool {
	return slices.ContainsFunc(s.actions, func(a action) bool { return addsUser.MatchString(a.command + strings.Join(a.Argv, " ")) })
}
