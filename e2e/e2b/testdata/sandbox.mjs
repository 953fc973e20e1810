// A sandbox's life, through the JS SDK.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { createRequire } from 'node:module'

const { Sandbox, Secret, Volume, CommandExitError, SandboxNotFoundError } = createRequire(import.meta.url)('e2b')

const metadata = { run: randomUUID(), 'odd key&': '100% +a=b/é' }
const sandbox = await Sandbox.create({ timeoutMs: 1_800_000, metadata, envs: { A: 'a' }, allowInternetAccess: false })
assert.equal((await sandbox.commands.run('echo $A $USER')).stdout, 'a user\n')
await assert.rejects(sandbox.commands.run('exit 3'), CommandExitError)

const reader = await sandbox.commands.run('cat', { background: true, stdin: true })
await sandbox.commands.sendStdin(reader.pid, 'typed')
await sandbox.commands.closeStdin(reader.pid)
assert.equal((await reader.wait()).stdout, 'typed')

let screen = ''
const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData: (data) => (screen += Buffer.from(data)) })
await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
await terminal.wait()
assert.match(screen, /30 100/)

await sandbox.files.makeDir('watched')
let notice
const event = new Promise((resolve) => (notice = resolve))
const watch = await sandbox.files.watchDir('watched', notice)
await sandbox.files.write('watched/kept', 'text', { gzip: true, metadata: { colour: 'green' } })
assert.equal((await event).name, 'kept')
await watch.stop()
assert.deepEqual((await sandbox.files.getInfo('watched/kept')).metadata, { colour: 'green' })
assert.equal(await (await fetch(await sandbox.downloadUrl('watched/kept'))).text(), 'text')
assert.ok((await sandbox.getMetrics()).at(-1).memUsed > 0)
assert.equal((await sandbox.getInfo()).allowInternetAccess, false)

const [child] = await sandbox.fork()
assert.deepEqual([await sandbox.pause(), await sandbox.pause()], [true, false])
const listed = await Sandbox.list({ query: { metadata, state: ['running', 'paused'] } }).nextItems()
assert.deepEqual(listed.map((info) => [info.sandboxId, info.state]), [[child.sandboxId, 'running'], [sandbox.sandboxId, 'paused']])
await child.kill()
const woken = await Sandbox.connect(sandbox.sandboxId)
assert.equal(await woken.files.read('watched/kept'), 'text')
await woken.kill()
await assert.rejects(sandbox.getInfo(), SandboxNotFoundError)

const secret = await Secret.create(metadata.run, 'a value')
assert.equal((await Secret.getInfo(secret.secretId)).version, 1)
assert.ok(await Secret.destroy(metadata.run))
await assert.rejects(Volume.create('data'), /volumes/)
await assert.rejects(Sandbox.create({ mcp: { exa: {} } }), /mcp/)
