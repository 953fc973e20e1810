// Runs JavaScript or TypeScript cells. The arguments are a socket's descriptor, and the language.
// V8's own REPL mode keeps state, allows await, and lets a later cell declare a name again.
"use strict";

const fs = require("node:fs");
const inspector = require("node:inspector");
const { createRequire } = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");
const { toScript } = require("./script.js");

/** @typedef {Record<string, string | null | undefined>} Env */
/** @typedef {{code: string, env: Env, lasting_env: Env}} Cell */

const MAX_ERROR_CHARACTERS = 64 << 10;
const MAX_JSON_CHARACTERS = 4 << 20;

const [descriptor, language] = process.argv.splice(2);
const channel = new net.Socket({ fd: Number(descriptor) });
const session = new inspector.Session();
session.connect();

/** What rewritten cells, and the inspector, reach of this file. */
const bridge = {
  /** @type {(specifier: string, options?: object) => Promise<object>} */
  import(specifier, options) {
    const from = { filename: path.resolve("cell.js"), importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER };
    return vm.runInThisContext("(specifier, options) => import(specifier, options)", from)(specifier, options);
  },
  start() {},
  /** @type {unknown} */
  value: undefined,
};
Object.defineProperty(globalThis, "__cell", { value: bridge });
globalThis.require = createRequire(path.resolve("cell.js"));

class KeyboardInterrupt extends Error {
  name = "KeyboardInterrupt";
}

/** Ends the wait for the present cell. */
let abandon = () => {};
process.on("SIGINT", () => {}); // it is only for a cell that keeps the event loop from running
process.on("uncaughtException", (error) => console.error("Uncaught", error));

/**
 * Returns the value that the inspector's description stands for.
 * @param {inspector.Runtime.RemoteObject} remote
 * @returns {unknown}
 */
function local({ objectId, unserializableValue, value }) {
  session.post("Runtime.evaluate", { expression: "__cell", objectGroup: "cell" }, (_, { result }) => {
    session.post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (value) { this.value = value }",
      arguments: [{ objectId, unserializableValue, value }],
    });
  });
  session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  return bridge.value;
}

/**
 * Resolves to the value of the script's last expression, awaited.
 * @param {string} expression
 * @returns {Promise<unknown>}
 */
function evaluate(expression) {
  return new Promise((resolve, reject) => {
    const interrupted = () => reject(new KeyboardInterrupt());
    abandon = interrupted;
    send({ begun: true });
    bridge.start = () => {
      session.post("Runtime.evaluate", { expression, replMode: true, awaitPromise: true, objectGroup: "cell" }, (failure, reply) => {
        if (failure) interrupted();
        else if (reply.exceptionDetails) reject(local(reply.exceptionDetails.exception ?? reply.result));
        else Promise.resolve(local(reply.result)).then(resolve, reject);
      });
    };
    try {
      vm.runInThisContext("__cell.start()", { breakOnSigint: true });
    } catch {
      interrupted();
    }
  });
}

/** @param {unknown} value */
function resultEvent(value) {
  if (value === undefined) return {};
  const text = typeof value === "string" ? value : util.inspect(value, { depth: 4 });
  const event = { type: "result", is_main_result: true, text };
  if (!Array.isArray(value) && value?.constructor !== Object) return event;
  try {
    const json = JSON.stringify(value);
    return json.length > MAX_JSON_CHARACTERS ? event : { ...event, json: JSON.parse(json) };
  } catch {
    return event; // it has a cycle or a BigInt
  }
}

/** @param {unknown} thrown */
function errorEvent(thrown) {
  const { name, message, stack } = thrown instanceof Error ? thrown : { name: "Error", message: util.format("%s", thrown), stack: "" };
  const lines = String(stack).split("\n");
  const ours = lines.findIndex((line) => /^ +at .*(node:inspector|\/paddock_code\/|\/acorn\/)/.test(line));
  const traceback = lines.slice(0, ours < 0 ? undefined : ours).join("\n");
  return { type: "error", name: String(name), value: String(message).slice(0, MAX_ERROR_CHARACTERS), traceback: traceback.slice(0, MAX_ERROR_CHARACTERS) };
}

/** @param {Env} changes */
function setEnv(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (typeof value === "string") process.env[name] = value;
    else delete process.env[name];
  }
}

/** @param {object} message */
function send(message) {
  channel.write(JSON.stringify(message) + "\n");
}

/** @param {Cell} cell */
async function run(cell) {
  setEnv(cell.lasting_env);
  const hidden = Object.fromEntries(Object.keys(cell.env).map((name) => [name, process.env[name]]));
  setEnv(cell.env);
  try {
    send(resultEvent(await evaluate(toScript(cell.code, language))));
  } catch (thrown) {
    send(errorEvent(thrown));
  } finally {
    setEnv(hidden);
  }
}

/**
 * Node.js would queue what a full pipe does not take, and it would arrive after its cell.
 * And a stream that a signal has stopped within a write never writes again.
 * @param {NodeJS.WriteStream & {fd: number}} stream
 */
function writeDirectly(stream) {
  stream._handle.setBlocking(true);
  stream.write = (chunk, ...rest) => {
    fs.writeFileSync(stream.fd, chunk, typeof rest[0] === "string" ? rest[0] : "utf8");
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
    return true;
  };
  return stream;
}

globalThis.console = new console.Console({ stdout: writeDirectly(process.stdout), stderr: writeDirectly(process.stderr), ignoreErrors: false });
readline
  .createInterface({ input: channel })
  .on("line", (line) => {
    const request = JSON.parse(line);
    if (request.interrupt) abandon();
    else run(request);
  })
  .on("close", () => process.exit());
send({ ready: true });
