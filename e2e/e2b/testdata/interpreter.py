"""The code interpreter, with a context and a rich result."""

from common import equal
from e2b_code_interpreter import Sandbox

with Sandbox.create() as sandbox:
    sandbox.run_code("x = 1")
    execution = sandbox.run_code("print('hello'); x += 1; x")
    equal((execution.text, execution.logs.stdout), ("2", ["hello\n"]))
    rich = sandbox.run_code("from IPython.display import HTML; HTML('<b>bold</b>')")
    equal(rich.results[0].html, "<b>bold</b>")

    context = sandbox.create_code_context(language="bash", cwd="/tmp")
    equal(sandbox.run_code("pwd", context=context).logs.stdout, ["/tmp\n"])
    assert context.id in [other.id for other in sandbox.list_code_contexts()]
    sandbox.remove_code_context(context)
    equal(sandbox.run_code("1 / 0").error.name, "ZeroDivisionError")
