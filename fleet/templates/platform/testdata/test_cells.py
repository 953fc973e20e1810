"""What holds for every language, and each one's own ways."""

from harness import Case, Cell, call, set_sandbox_env

# How each language keeps a value, prints it, prints $V, and prints a line before it waits or spins.
LANGUAGES = {
    "python": {
        "keep": "kept = 42",
        "show": "print(kept)",
        "env": "import os; print(os.environ.get('V', 'unset'))",
        "stuck": ["import time; print('in'); time.sleep(600)", "print('in')\nwhile True: pass", "!echo in; sleep 600"],
        "die": "import os; os._exit(3)",
    },
    "bash": {
        "keep": "kept=42",
        "show": "echo $kept",
        "env": "echo \"${V-unset}\"",
        "stuck": ["echo in; sleep 600; echo after", "echo in; while :; do :; done"],
        "die": "exit 3",
    },
    "javascript": {
        "keep": "const kept = 42",
        "show": "console.log(kept)",
        "env": "console.log(process.env.V ?? 'unset')",
        "stuck": ["console.log('in'); await new Promise(() => {})", "console.log('in'); for (;;);"],
        "die": "process.exit(3)",
    },
}


class EveryLanguage(Case):
    def each(self, check):
        for language, say in LANGUAGES.items():
            with self.subTest(language):
                check(language, say)

    def test_contexts_keep_state_apart(self):
        def check(language, say):
            mine = self.context(language=language)
            self.ok(say["keep"], context_id=mine)
            shown = self.ok(say["show"], context_id=mine)
            self.assertEqual([event["text"] for event in shown.of("stdout")], ["42\n"])
            self.assertEqual((shown.stderr, shown.of("number_of_executions")[0]["execution_count"]), ("", 2))
            self.assertNotIn("42", Cell(say["show"], language=language).finish().stdout)
            self.assertEqual(call("POST", f"/contexts/{mine}/restart")[0], 200)
            self.assertNotIn("42", Cell(say["show"], context_id=mine).finish().stdout)

        self.each(check)

    def test_variables_of_the_sandbox_and_of_one_cell(self):
        def check(language, say):
            odd = "it's \"$(odd)\" é\n\t!x"
            self.assertEqual(self.ok(say["env"], language=language).stdout, "unset\n")
            set_sandbox_env({"V": "late"})
            self.assertEqual(self.ok(say["env"], language=language, env_vars={"V": odd}).stdout, odd + "\n")
            self.assertEqual(self.ok(say["env"], language=language).stdout, "late\n")
            set_sandbox_env({})
            self.assertEqual(self.ok(say["env"], language=language).stdout, "unset\n")

        self.each(check)

    def test_an_interrupt_keeps_state(self):
        def check(language, say):
            mine = self.context(language=language)
            self.ok(say["keep"], context_id=mine)
            for stuck in say["stuck"]:
                cell = Cell(stuck, context_id=mine).until("stdout")
                call("POST", f"/contexts/{mine}/interrupt")
                self.assertEqual((cell.finish().stdout, (cell.error or {}).get("name")), ("in\n", "KeyboardInterrupt"), stuck)
            Cell(say["stuck"][0], context_id=mine).until("stdout").reply.close()
            self.assertEqual(self.ok(say["show"], context_id=mine).stdout, "42\n")
            self.fails("TimeoutError", say["stuck"][0], context_id=mine, timeout_seconds=0.01)
            call("POST", f"/contexts/{mine}/interrupt")  # with nothing to stop
            self.assertEqual(self.ok(say["show"], context_id=mine).stdout, "42\n")

        self.each(check)

    def test_a_dead_kernel_is_named_and_replaced(self):
        def check(language, say):
            mine = self.context(language=language)
            self.assertIn("state is lost", self.fails("KernelDied", say["die"], context_id=mine).error["value"])
            self.ok(say["keep"], context_id=mine)

        self.each(check)

    def test_an_empty_cell(self):
        self.each(lambda language, _: self.assertEqual(self.ok("", language=language).results, []))


class Python(Case):
    def test_errors(self):
        error = self.fails("ZeroDivisionError", "def f():\n  1/0\nf()").error
        self.assertEqual(error["value"], "division by zero")
        self.assertIn("1/0", error["traceback"])
        self.assertNotIn("\x1b", error["traceback"])
        self.fails("SyntaxError", "def")
        self.fails("StdinNotImplementedError", "input()")
        self.fails("SystemExit", "raise SystemExit(1)")
        self.fails("UsageError", "%no_such_magic")

    def test_output_is_whole_and_in_order(self):
        cell = self.ok("import os, sys\nprint('a', end='')\nsys.stdout.flush()\nos.system('echo b')\n!echo c\nprint('é', end='')")
        self.assertEqual(cell.stdout, "ab\nc\né")
        self.assertEqual(self.ok("for i in range(20000): print(i)").stdout.split(), [str(i) for i in range(20000)])
        self.assertEqual(len(self.ok("for i in range(1500): display(i)").results), 1500)
        self.assertEqual(self.ok("os.write(2, b'\\xff\\0\\n')").stderr, "\ufffd\0\n")

    def test_a_flood_is_cut(self):
        cell = self.ok("for _ in range(40): print('a' * (1 << 20))")
        self.assertTrue(cell.events[-1]["truncated"])
        self.assertIn("32 MiB", cell.stderr)

    def test_notebook_habits(self):
        self.assertEqual(self.ok("\n    import asyncio\n    await asyncio.sleep(0, 'indented')\n    ").text, "indented")
        self.assertEqual(self.ok("open('mine.py', 'w').write('n = 5')\nimport mine\nmine.n").text, "5")
        self.assertEqual(self.ok("def f(n):\n  !echo {n} $n; exit 4\nf(1)\nprint(_exit_code)").stdout, "1 1\n4\n")
        self.assertEqual(self.ok("%%bash\necho $V", env_vars={"V": "magic"}).stdout, "magic\n")
        pool = "from multiprocessing import Pool\ndef twice(n): return 2 * n\nwith Pool(2) as p: r = p.map(twice, [1, 2])\nr"
        self.assertEqual(self.ok(pool).text, "[2, 4]")

    def test_kernels_do_not_share_random_numbers(self):
        draw = "import random, numpy; print(random.random(), numpy.random.rand())"
        one, other = (self.ok(draw, context_id=self.context()).stdout.split() for _ in range(2))
        self.assertEqual(len({*one, *other}), 4)

    def test_a_cell_that_waited_too_long_never_runs(self):
        first = Cell("import time; print('in'); time.sleep(600)").until("stdout")
        self.fails("TimeoutError", "ran = True", timeout_seconds=0.05)
        call("POST", "/contexts/python/interrupt")
        first.finish()
        self.fails("NameError", "ran")


class Bash(Case):
    def test_a_failure_keeps_the_shell(self):
        mine = self.context(language="bash", cwd="/tmp")
        self.ok("f() { echo \"$1 in $PWD\"; }; cd ..", context_id=mine)
        self.assertEqual(self.fails("ExitStatus", "(exit 7)", context_id=mine).error["value"], "7")
        self.fails("ExitStatus", "if 'unfinished", context_id=mine)
        for failure in "(exit 5)", "g() { (exit 5); echo within; }; g", "(exit 5) | cat", "x=$(exit 5)":
            cell = self.fails("ExitStatus", f"set -euo pipefail\nfalse || echo before\n{failure}\necho after", context_id=mine)
            self.assertEqual((cell.stdout, cell.error["value"]), ("before\n", "5"), failure)
        self.assertEqual(self.ok("false; cat; sleep 600 & f still!", context_id=mine).stdout, "still! in /\n")


class JavaScript(Case):
    def test_modules_and_values(self):
        js = {"language": "js"}
        self.ok("import { join } from 'node:path'; import * as os from 'os'; let n = 1", **js)
        self.assertEqual(self.ok("let n = 2; join(os.type(), require('path').sep, `${n}`)", **js).text, "Linux/2")
        self.assertEqual(self.ok("await Promise.resolve({a: [1]})", **js).results[0]["json"], {"a": [1]})
        self.assertEqual(self.ok("(await import('fs')).existsSync('/')", **js).text, "true")
        error = self.fails("TypeError", "null.x", **js).error
        self.assertNotIn("paddock_code", error["traceback"])
        self.fails("SyntaxError", "let let", **js)
        self.fails("Error", "throw 'a string'", **js)
        self.assertEqual(self.ok("setTimeout(() => { throw new Error('later') }); Promise.reject(1); await new Promise(r => setTimeout(r, 20)); n", **js).text, "2")

    def test_output_outlives_an_interrupt_within_a_write(self):
        for write in "console.log('in')", "process.stdout.write('in')":
            cell = Cell(f"for (;;) {write}", language="js").until("stdout")
            call("POST", "/contexts/javascript/interrupt")
            self.assertEqual(cell.finish().error["name"], "KeyboardInterrupt")
            after = "console.log('a'); await new Promise(done => process.stdout.write('62', 'hex', done))"
            self.assertEqual(self.ok(after, language="js").stdout, "a\nb")

    def test_typescript(self):
        self.ok("import { sep } from 'path'\ninterface P { x: number }\nconst p: P = { x: 1 }", language="ts")
        self.assertEqual(self.ok("sep + (p as P).x", language="ts").text, "/1")
        self.fails("SyntaxError", "const x: = 1", language="ts")
