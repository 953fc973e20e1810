// The code interpreter, with a context and a rich result.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'

const { Sandbox } = createRequire(import.meta.url)('@e2b/code-interpreter')

const sandbox = await Sandbox.create()
await sandbox.runCode('x = 1')
assert.equal((await sandbox.runCode('x += 1; x')).text, '2')
const rich = await sandbox.runCode("from IPython.display import HTML; HTML('<b>bold</b>')")
assert.equal(rich.results[0].html, '<b>bold</b>')
const context = await sandbox.createCodeContext({ language: 'bash', cwd: '/tmp' })
assert.deepEqual((await sandbox.runCode('pwd', { context })).logs.stdout, ['/tmp\n'])
assert.equal((await sandbox.runCode('1 / 0')).error.name, 'ZeroDivisionError')
await sandbox.kill()
