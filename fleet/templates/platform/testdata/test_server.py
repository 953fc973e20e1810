"""Contexts, refusals and recovery."""

import os
import signal
import site
from pathlib import Path

from harness import Case, Cell, call, eventually, ready


class Server(Case):
    def test_contexts_are_listed_oldest_first(self):
        made = self.context(language="js", cwd="/root")
        listed = call("GET", "/contexts")[1]
        self.assertEqual([context["id"] for context in listed], ["python", "javascript", "typescript", "bash", made])
        self.assertEqual(listed[-1], {"id": made, "language": "javascript", "cwd": "/root"})
        self.assertEqual(self.ok("process.cwd()", context_id=made, language=None, env_vars=None).text, "/root")

    def test_removing_a_context_ends_its_cells_and_processes(self):
        mine = self.context(language="bash")
        running = Cell("sleep 600 & echo $!; wait", context_id=mine).until("stdout")
        waiting = Cell("echo never", context_id=mine)
        call("DELETE", "/contexts/" + mine)
        for cell in running, waiting:
            self.assertIn("removed", cell.finish().error["value"])
        eventually(lambda: not Path(f"/proc/{running.stdout.strip()}/cwd").exists())
        self.assertEqual(call("POST", "/execute", {"code": "", "context_id": mine})[0], 404)

    def test_refusals_name_their_cause(self):
        for path, body, status, words in [
            ("/execute", b"{", 400, "JSON"),
            ("/execute", b"[" * 100_000, 400, "JSON"),
            ("/execute", {}, 400, "code"),
            ("/execute", {"code": 1}, 400, "code"),
            ("/execute", {"code": "\ud800"}, 400, "code"),
            ("/execute", {"code": "", "language": "cobol"}, 400, "python, javascript"),
            ("/execute", {"code": "", "language": "bash", "context_id": "python"}, 400, "runs python"),
            ("/execute", {"code": "", "env_vars": {"a=b": ""}}, 400, "env_vars"),
            ("/execute", {"code": "", "timeout_seconds": -1}, 400, "timeout_seconds"),
            ("/contexts", {"cwd": "/absent"}, 400, "/absent"),
            ("/contexts/absent/restart", None, 404, "no such context"),
        ]:
            got, refusal = call("POST", path, body)
            self.assertEqual((got, words in refusal["message"]), (status, True), refusal)

    def test_contexts_are_limited(self):
        for _ in range(16):
            self.context(language="bash")
        self.assertEqual(call("POST", "/contexts", {})[1]["reason"], "too_many_contexts")

    def test_a_new_kernel_sees_a_library_that_was_installed_over_a_warm_one(self):
        newer = Path(site.getusersitepackages(), "pandas.py")
        newer.write_text("version = 'newer'")
        self.addCleanup(newer.unlink)
        self.assertEqual(self.ok("import pandas; pandas.version", context_id=self.context()).text, "newer")

    def test_the_server_comes_back_and_leaves_no_kernel(self):
        kernel = self.ok("import os; os.getpid()").text
        os.kill(int(self.ok("echo $PPID", language="bash").stdout), signal.SIGKILL)
        eventually(lambda: not Path(f"/proc/{kernel}/cwd").exists())
        eventually(ready)
        self.assertEqual(self.ok("1 + 1").text, "2")
