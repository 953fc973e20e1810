package dockerfile

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// State is what an image says about running its programs.
type State struct {
	Env             []string // NAME=value
	User, Workdir   string
	Entrypoint, Cmd []string
}

// Command returns the default start command, if there is one.
func (s State) Command() []string { return slices.Concat(s.Entrypoint, s.Cmd) }

// Kind says what a step does in the guest.
type Kind string

// The kinds of steps.
const (
	KindRun     Kind = "run"     // run Argv
	KindCopy    Kind = "copy"    // write what Context.Select picks
	KindWorkdir Kind = "workdir" // make Workdir, for User, if it is missing
	KindSet     Kind = "set"     // nothing: only the state changes
)

// Step is one instruction, with its variables expanded.
type Step struct {
	Line int
	Text string // as written, without heredocs
	Kind Kind
	// Env, with the ARGs, and User and Workdir are those after the instruction.
	Env           []string
	User, Workdir string
	Argv          []string
	Copy          *Copy
}

// runScript runs its argument as a program, so that the kernel reads its #! line.
const runScript = `f=/tmp/.heredoc-$$; printf %s "$1" >"$f" && chmod 700 "$f" && "$f"; status=$?; rm -f "$f"; exit $status`

type planner struct {
	*File
	state    State
	declared []string // ARGs
	shell    []string
	hasCmd   bool
}

// Plan returns the steps after FROM, and the state that they leave, given that of FROM's image.
func (f *File) Plan(base State) (steps []Step, final State, err error) {
	p := planner{File: f, state: base, shell: []string{"/bin/sh", "-c"}}
	p.state.Workdir = path.Join("/", base.Workdir)
	hasWorkdir := base.Workdir != ""
	for _, node := range f.body {
		step := Step{Line: node.StartLine, Text: node.Original, Kind: KindSet}
		if err := p.apply(node, &step); err != nil {
			return nil, State{}, mistake(node.StartLine, "%v", err)
		}
		step.Env, step.User, step.Workdir = p.env(), p.state.User, p.state.Workdir
		hasWorkdir = hasWorkdir || step.Kind == KindWorkdir
		steps = append(steps, step)
	}
	if !hasWorkdir {
		p.state.Workdir = ""
	}
	return steps, p.state, nil
}

// env returns what an instruction sees. An ENV hides an ARG of the same name.
func (p *planner) env() []string {
	env := slices.Clone(p.state.Env)
	for _, pair := range p.declared {
		if name, _, _ := strings.Cut(pair, "="); indexOf(p.state.Env, name) < 0 {
			env = append(env, pair)
		}
	}
	return env
}

func (p *planner) apply(node *parser.Node, step *Step) (err error) {
	switch keyword(node) {
	case "RUN":
		step.Kind, step.Argv = KindRun, p.command(node)
	case "COPY", "ADD":
		step.Kind = KindCopy
		step.Copy, err = p.copy(node)
	case "ENV":
		return p.setEnv(words(node))
	case "ARG":
		return p.declare(node, &p.declared, p.env)
	case "WORKDIR":
		var dir string
		if dir, err = p.required(node); err == nil {
			step.Kind = KindWorkdir
			p.state.Workdir, err = p.absolute(dir)
		}
	case "USER":
		if p.state.User, err = p.required(node); len(strings.Fields(p.state.User)) > 1 {
			return errors.New("USER takes one user, or user:group")
		}
	case "SHELL":
		p.shell = words(node)
	case "CMD":
		p.state.Cmd, p.hasCmd = p.command(node), true
	case "ENTRYPOINT":
		if p.state.Entrypoint = p.command(node); !p.hasCmd {
			p.state.Cmd = nil // the base's was meant for another program
		}
	}
	return err
}

func (p *planner) required(node *parser.Node) (string, error) {
	value, err := p.expand(node.Next.Value, p.env())
	if err == nil && value == "" {
		err = errors.New(keyword(node) + " is empty once its variables are expanded")
	}
	return value, err
}

func (p *planner) absolute(name string) (string, error) {
	if !path.IsAbs(name) {
		name = p.state.Workdir + "/" + name
	}
	if len(name) > maxPathBytes {
		return "", errors.New("the path is too long")
	}
	return path.Clean(name), nil
}

// setEnv takes a name, a value and a separator for each variable. All values see
// the variables as they were before the instruction.
func (p *planner) setEnv(parts []string) error {
	before := p.env()
	for part := range slices.Chunk(parts, 3) {
		name, nameErr := p.expand(part[0], before)
		value, err := p.expand(part[1], before)
		if err := errors.Join(nameErr, err); err != nil {
			return err
		}
		if p.state.Env, err = set(p.state.Env, name, value); err != nil {
			return err
		}
	}
	return nil
}

// command leaves variables to the shell, as Docker does.
func (p *planner) command(node *parser.Node) []string {
	if isJSON(node) {
		return words(node)
	}
	script := node.Next.Value
	if len(node.Heredocs) == 1 && len(strings.Fields(strings.TrimLeft(script, "<- "))) == 1 && parser.MustParseHeredoc(script) != nil {
		if script = content(node.Heredocs[0]); strings.HasPrefix(script, "#!") {
			return []string{"/bin/sh", "-c", runScript, "sh", script}
		}
	} else {
		lines := []string{script}
		for _, doc := range node.Heredocs {
			lines = append(lines, doc.Content+doc.Name)
		}
		script = strings.Join(lines, "\n")
	}
	return append(slices.Clone(p.shell), script)
}

func content(doc parser.Heredoc) string {
	if doc.Chomp {
		return parser.ChompHeredocContent(doc.Content)
	}
	return doc.Content
}
