"""A sandbox's life, through the synchronous and the asynchronous client of any version."""

import asyncio
import inspect
import uuid

import httpx
from common import equal, raises
from e2b import AsyncSandbox, CommandExitException, NotFoundException, PtySize, Sandbox, SandboxQuery, SandboxState


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def commands(sandbox):
    result = await done(sandbox.commands.run("echo $FROM_CREATE $FROM_RUN $USER $PWD; echo oops >&2", envs={"FROM_RUN": "b"}))
    equal((result.stdout, result.stderr), ("a b user /home/user\n", "oops\n"))
    with raises(CommandExitException, "code 3"):
        await done(sandbox.commands.run("exit 3", user="root"))

    first = await done(sandbox.commands.run("head -n 1", background=True, stdin=True))
    await done(first.disconnect())
    assert first.pid in [process.pid for process in await done(sandbox.commands.list())]
    again = await done(sandbox.commands.connect(first.pid))
    await done(sandbox.commands.send_stdin(first.pid, "typed\n"))
    equal((await done(again.wait())).stdout, "typed\n")

    screen = []
    is_async = isinstance(sandbox, AsyncSandbox)
    terminal = await done(sandbox.pty.create(PtySize(rows=24, cols=80), **({"on_data": screen.append} if is_async else {})))
    await done(sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100)))
    await done(sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n"))
    await done(terminal.wait(**({} if is_async else {"on_pty": screen.append})))
    assert b"30 100" in b"".join(screen), screen


async def files(sandbox):
    await done(sandbox.files.make_dir("watched"))
    if isinstance(sandbox, AsyncSandbox):
        events = asyncio.Queue()
        watch = await sandbox.files.watch_dir("watched", events.put_nowait)
        next_event = lambda: asyncio.wait_for(events.get(), 120)
    else:
        watch = sandbox.files.watch_dir("watched")
        next_event = lambda: watch.get_new_events()[0]
    await done(sandbox.files.write("watched/naïve file", b"\x00\xff"))
    equal((await done(next_event())).name, "naïve file")
    await done(watch.stop())

    await done(sandbox.files.rename("watched/naïve file", "watched/kept"))
    equal([(entry.name, entry.size) for entry in await done(sandbox.files.list("watched"))], [("kept", 2)])
    equal(httpx.get(sandbox.download_url("watched/kept", use_signature_expiration=600), timeout=120).content, b"\x00\xff")
    with raises(NotFoundException):
        await done(sandbox.files.read("watched/naïve file"))


async def life(kind):
    metadata = {"run": str(uuid.uuid4()), "odd key&": "100% +a=b/é"}
    sandbox = await done(kind.create(timeout=1800, metadata=metadata, envs={"FROM_CREATE": "a"}))
    await commands(sandbox)
    await files(sandbox)
    assert (await done(sandbox.get_metrics()))[-1].mem_used > 0

    async def listed(state):
        found = await done(kind.list(SandboxQuery(metadata=metadata, state=[state])).next_items())
        return [info.sandbox_id for info in found]

    info = await done(sandbox.get_info())
    equal((info.template_id, info.metadata, info.state), ("base", metadata, SandboxState.RUNNING))
    await done(kind.connect(sandbox.sandbox_id))
    equal((await done(sandbox.get_info())).end_at, info.end_at)
    await done(sandbox.set_timeout(900))
    assert (await done(sandbox.get_info())).end_at < info.end_at

    await done(sandbox.pause())
    await done(sandbox.pause())
    equal((await listed(SandboxState.PAUSED), await listed(SandboxState.RUNNING)), ([sandbox.sandbox_id], []))
    assert not await done(sandbox.is_running())
    woken = await done(kind.connect(sandbox.sandbox_id))
    equal(await done(woken.files.read("watched/kept", format="bytes")), b"\x00\xff")

    equal((await done(woken.kill()), await done(woken.kill()), await done(woken.is_running())), (True, False, False))
    with raises(NotFoundException):
        await done(kind.connect(sandbox.sandbox_id))


for client in Sandbox, AsyncSandbox:
    asyncio.run(life(client))
