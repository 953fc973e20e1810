package builds

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	"paddock/fleet"
	"paddock/fleet/builds/dockerfile"
	"paddock/fleet/templates"
	"paddock/fleet/templates/startup"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// make goes from the source, through the steps, to the running start command.
func (a *attempt) make(ctx context.Context) (result, error) {
	if err := json.Unmarshal(a.row.Plan, &a.plan); err != nil || a.plan.Version != planVersion {
		return result{}, errors.Join(fmt.Errorf("the plan of build %s is not in format %d", a.row.ID, planVersion), err)
	}
	if a.row.Attempt > 1 {
		a.out.info(0, "attempt %d", a.row.Attempt)
		a.closeWorkshops(ctx, a.row.TenantID, a.row.ID)
	}
	recipe := a.plan.Recipe
	from, err := recipe.source()
	if err != nil {
		return result{}, err
	}
	base, inherited, err := a.openSource(ctx, from)
	if err != nil {
		return result{}, from.explain(err)
	}
	todo, err := from.plan(recipe, base)
	if err != nil {
		return result{}, err
	}
	config, err := newConfig(recipe, todo, inherited)
	if err != nil {
		return result{}, err
	}
	if from.file != nil {
		for _, note := range from.file.Notes {
			a.out.info(0, "note: %s", note)
		}
	}
	if err := a.runScript(ctx, todo, base, config); err != nil {
		return result{}, err
	}
	return result{a.size, config}, a.runStartup(ctx, config)
}

func newConfig(r Recipe, s script, inherited startup.Commands) (templates.Config, error) {
	c := templates.Config{Version: templates.ConfigVersion, Env: envMap(s.final.Env), User: s.final.User, Startup: inherited, EgressProfile: r.EgressProfile}
	if s.final.Workdir != "" {
		c.Workdir = path.Join("/", s.final.Workdir)
	}
	if r.Start != "" || s.start != nil || inherited.Start+inherited.Ready == "" {
		c.Startup = startup.Commands{Start: r.Start, User: cmp.Or(c.User, rootUser), Workdir: c.Workdir}
		if r.Start == "" && s.start != nil {
			c.Startup.Start, c.Startup.Workdir = *s.start, cmp.Or(c.Workdir, "/")
		}
	}
	c.Startup.Ready = cmp.Or(r.Ready, c.Startup.Ready)
	return c, cmp.Or(fleet.CheckEnv(c.Env), tenants.CheckName("the user", c.User, guestpb.MaxIDBytes),
		tenants.CheckName("the working folder", c.Workdir, guestpb.MaxPathBytes), tenants.CheckText("the start command", c.Startup.Start, maxCommandBytes))
}

func (a *attempt) runScript(ctx context.Context, s script, base dockerfile.State, config templates.Config) error {
	fit := fitting{TrustRoot: a.platform.TrustRoot(), AddUser: !s.makesUsers(), Workdir: base.Workdir}
	touched := a.cold
	if a.cold {
		if err := a.fit(ctx, fit); err != nil {
			return err
		}
	}
	a.noCache = a.plan.Recipe.NoCache
	for i, step := range s.actions {
		a.step, a.noCache = i+1, a.noCache || step.noCache
		a.out.info(a.step, "step %d/%d: %s", a.step, len(s.actions), shorten(step.Text, 500))
		if err := a.runAction(ctx, step); err != nil {
			return within(step.place(a.step), explainGuest(err))
		}
		touched = touched || step.Kind != dockerfile.KindSet
	}
	a.step = 0
	// The steps may have replaced the list of trusted roots, or named a user that they never made.
	if !touched && config.User == base.User {
		return nil
	}
	fit.AddUser, fit.User, fit.Workdir = true, config.User, config.Workdir
	return a.fit(ctx, fit)
}

// fit makes the guest one that Paddock can use. It boots it, if the build is cold.
func (a *attempt) fit(ctx context.Context, f fitting) error {
	key := a.key("fit", a.size, a.cold, f)
	if cached, err := a.restore(ctx, key); cached || err != nil {
		return err
	}
	if a.cold {
		a.out.info(0, "booting with %d vCPUs, %d MiB of memory and %d MiB of disk", a.size.VCPUs, a.size.MemoryMiB, a.size.DiskMiB)
	}
	return a.advance(ctx, []string{key}, func(agent *guestclient.Client) (bool, error) {
		changed, err := f.apply(ctx, agent)
		return changed || a.cold, within("preparing the image", explainGuest(err))
	})
}

func (a *attempt) runAction(ctx context.Context, step action) error {
	step.User = cmp.Or(step.User, rootUser)
	var keys []string
	var work func(*guestclient.Client) error
	switch step.Kind {
	case dockerfile.KindSet:
		return nil
	case dockerfile.KindRun:
		keys = []string{a.key("run", step.command, step.Argv, step.Env, step.User, step.Workdir, a.plan.Recipe.EgressProfile)}
		work = func(agent *guestclient.Client) error { return a.run(ctx, agent, step) }
	case dockerfile.KindWorkdir:
		keys = []string{a.key("workdir", step.Workdir, step.User)}
		work = func(agent *guestclient.Client) error {
			_, err := ensureFolder(ctx, agent, step.Workdir, step.User)
			return err
		}
	case dockerfile.KindCopy:
		// The first key spares reading a context that is as it was; the second covers only what is copied.
		whole := a.key("copy from", a.plan.Uploads[step.upload].SHA256, step.Copy, step.User)
		if cached, err := a.restore(ctx, whole); cached || err != nil {
			return err
		}
		files, err := a.selectFiles(ctx, step)
		if err != nil {
			return err
		}
		keys = []string{a.key("copy", files.Hash, step.Copy, step.User), whole}
		work = func(agent *guestclient.Client) error { return copyFiles(ctx, agent, step, files) }
	}
	if cached, err := a.restore(ctx, keys[0], keys[1:]...); cached || err != nil {
		return err
	}
	return a.advance(ctx, keys, func(agent *guestclient.Client) (bool, error) {
		if step.needsDefaultUser() {
			if _, err := addUser(ctx, agent); err != nil {
				return false, err
			}
		}
		return true, work(agent)
	})
}

// runStartup leaves the stage pinned beside the result, for other sizes and later builds.
func (a *attempt) runStartup(ctx context.Context, config templates.Config) error {
	stage, commands := a.at, config.Startup
	if commands.Env = config.Env; commands.Start+commands.Ready != "" {
		if commands.Start != "" {
			a.out.info(0, "start command: %s", shorten(commands.Start, 500))
		}
		if commands.Ready != "" {
			a.out.info(0, "readiness check: %s", shorten(commands.Ready, 500))
		}
		a.stage = stage
		key := a.key("start", commands, commands.Env, config.EgressProfile)
		cached, err := a.restore(ctx, key)
		if err == nil && !cached {
			err = a.advance(ctx, []string{key}, func(agent *guestclient.Client) (bool, error) { return true, a.start(ctx, agent, commands) })
		}
		if err != nil {
			return err
		}
	}
	return a.transact(ctx, a.caller(), func(t *txn) error { return a.pin(t, stage, a.at) })
}

func (a *attempt) start(ctx context.Context, agent *guestclient.Client, commands startup.Commands) error {
	err := commands.Launch(ctx, agent)
	if err == nil {
		err = commands.Await(ctx, agent)
	}
	if commands.Start != "" && (err == nil || fault.Is(err, fault.Invalid)) {
		output := a.out.output(0)
		output.write(startup.Log(ctx, agent))
		output.end(err != nil)
	}
	return explainGuest(err)
}
