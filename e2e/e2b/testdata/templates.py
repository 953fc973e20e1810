"""Builds the template that is named, tags it, and starts a sandbox from it."""

import pathlib
import sys

from common import equal, raises
from e2b import BuildException, Sandbox, Template, wait_for_file

name = sys.argv[1]
pathlib.Path("app").mkdir()
pathlib.Path("app/data.txt").write_text("copied")
pathlib.Path("app/dangling").symlink_to("absent")


def steps():
    return Template(file_context_path=".").from_base_image().copy("app/*", "app").set_envs({"COLOUR": "green"})


log = []
template = steps().run_cmd("echo $COLOUR $(whoami) $(cat app/data.txt) | tee built").set_start_cmd("touch /tmp/started; sleep 1d", wait_for_file("/tmp/started"))
built = Template.build(template, name, tags=["default", "v1"], cpu_count=1, memory_mb=512, on_build_logs=lambda entry: log.append(entry.message))
assert any("tee built" in line for line in log), log
equal((Template.exists(name), Template.exists("base"), Template.exists(name + "-not")), (True, True, False))

equal(Template.assign_tags(f"{name}:v1", "stable").build_id, built.build_id)
Template.remove_tags(name, "v1")
equal(sorted((tag.tag, tag.build_id) for tag in Template.get_tags(built.template_id)), [("default", built.build_id), ("stable", built.build_id)])

sandbox = Sandbox.create(f"{name}:{built.build_id}")
equal(sandbox.commands.run("cat built /tmp/started; readlink app/dangling").stdout, "green user copied\nabsent\n")
sandbox.kill()

with raises(BuildException, "7"):
    Template.build(steps().run_cmd("exit 7"), name, cpu_count=1, memory_mb=512)

if hasattr(Template, "list_builds"):
    equal([t.template_id for t in Template.list().next_items()], [built.template_id])
    equal([b.build_id for b in Template.list_builds(name, statuses=["ready"]).next_items()], [built.build_id])
    equal(Template.get_info(name).template_id, built.template_id)
