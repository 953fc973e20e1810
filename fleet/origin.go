package fleet

import (
	"encoding/json"
	"maps"

	"paddock/fleet/templates"
	"paddock/fleet/templates/startup"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
)

// originName is where a sandbox's origin is kept among its variables, so that it
// follows them into forks and checkpoints. No variable can have this name.
const originName = "=origin"

// origin is what a sandbox keeps of its template, which may be deleted before it.
type origin struct {
	Version int              `json:"version"`
	Build   id.Build         `json:"build,omitzero"`
	User    string           `json:"user,omitzero"`
	Workdir string           `json:"workdir,omitzero"`
	Startup startup.Commands `json:"startup,omitzero"`
}

// inherit lays the sandbox's variables over its template's, and records its origin.
func (sb *Sandbox) inherit(from templates.Selection) error {
	if from.Name == templates.Base {
		return nil
	}
	env := map[string]string{}
	maps.Copy(env, from.Config.Env)
	maps.Copy(env, sb.env)
	if err := CheckEnv(env); err != nil {
		return err
	}
	env[originName] = string(encode(origin{Version: 1, Build: from.Build, User: from.Config.User, Workdir: from.Config.Workdir, Startup: from.Config.Startup}))
	sb.env = env
	return nil
}

// environment parts the sandbox's variables from its origin, which is zero for base.
func (sb *Sandbox) environment() (env map[string]string, from origin) {
	stored, ok := sb.env[originName]
	if !ok {
		return sb.env, from
	}
	env = maps.Clone(sb.env)
	delete(env, originName)
	_ = json.Unmarshal([]byte(stored), &from) // inherit wrote it
	return env, from
}

func (o origin) startup() *workerpb.Startup {
	if o.Version == 0 {
		return nil
	}
	return &workerpb.Startup{User: o.User, Workdir: o.Workdir, Command: o.Startup.Start, CommandUser: o.Startup.User, CommandWorkdir: o.Startup.Workdir}
}
