// @ts-check
// A sandbox's terminal. The shell outlives the socket: after a cut the page attaches again where the output
// stopped, and after a visit to another page from its start. The messages are those of package terminal.
import { reason } from "./status.js";

/**
 * @typedef {{type: "attached", offset: number} | {type: "gap", bytes: number} | {type: "keepalive"}
 *   | {type: "exit", exit_code: number} | {type: "error", code: string, detail: string, retryable?: boolean}} Message
 */

const MAX_INPUT_BYTES = 64 << 10;
const MAX_RETRIES = 8;
/** The output that may wait to be drawn. Beyond it the socket is closed until the screen has caught up. */
const MAX_BACKLOG_BYTES = 4 << 20;

const host = /** @type {HTMLElement} */ (document.getElementById("terminal"));
const state = /** @type {HTMLElement} */ (document.getElementById("terminal-state"));
const url = host.dataset.url ?? "";

/**
 * xterm.js makes style elements and style attributes, both of which the content security policy blocks.
 * This gives the first the page's nonce, and sets the second through the CSSOM.
 * @returns {void}
 */
function admitStyles() {
  const create = document.createElement.bind(document);
  document.createElement = (/** @type {string} */ tag) => {
    const element = create(tag);
    if (tag === "style") element.nonce = host.nonce;
    if (tag === "span") {
      element.setAttribute = (name, value) => {
        if (name === "style") element.style.cssText = value;
        else Element.prototype.setAttribute.call(element, name, value);
      };
    }
    return element;
  };
}

admitStyles();
await document.fonts.load('13px "JetBrains Mono"').catch(() => []);
const screen = new Terminal({
  fontFamily: '"JetBrains Mono", monospace',
  fontSize: 13,
  lineHeight: 1.2,
  scrollback: 10_000,
  minimumContrastRatio: 4.5,
  theme: { background: "#101113", foreground: "#e6e6e6", cursor: "#58cfa3", selectionBackground: "#3a4a63" },
  // The guest writes the links, so none is followed.
  linkHandler: { activate() {} },
});
const fit = new FitAddon.FitAddon();
screen.loadAddon(fit);
screen.open(host);
fit.fit();
new ResizeObserver(() => fit.fit()).observe(host);
screen.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));

/** @type {WebSocket | undefined} */
let socket;
/** @type {number | undefined} */
let retry;

/**
 * Reports whether old output is being drawn again. The terminal's answers to the queries in it are not for the shell.
 * @returns {boolean}
 */
const replaying = () => host.ariaBusy === "true";

/**
 * @param {Uint8Array} bytes
 * @returns {void}
 */
function type(bytes) {
  if (socket?.readyState !== WebSocket.OPEN || replaying()) return;
  for (let at = 0; at < bytes.length; at += MAX_INPUT_BYTES) socket.send(bytes.subarray(at, at + MAX_INPUT_BYTES));
}

/** @returns {void} */
function sendSize() {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "resize", cols: screen.cols, rows: screen.rows }));
}

screen.onData((text) => type(new TextEncoder().encode(text)));
screen.onBinary((text) => type(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
screen.onResize(sendSize);

/** @returns {void} */
function hangUp() {
  clearTimeout(retry);
  if (!socket) return;
  socket.onmessage = socket.onclose = null;
  socket.close();
}

/**
 * @param {string} process
 * @param {number} offset of the next byte to draw
 * @param {number} old the bytes before this offset were written before the page was opened
 * @param {number} failures in a row
 * @returns {void}
 */
function attach(process, offset, old, failures) {
  hangUp();
  let backlog = 0;
  socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}${url}/${process}?offset=${offset}`);
  socket.binaryType = "arraybuffer";

  /** @type {(text: string) => void} */
  const end = (text) => {
    hangUp();
    state.textContent = text;
    screen.write("\x1b[?25l");
  };
  /** @type {(bytes: number) => () => void} */
  const advance = (bytes) => {
    const through = (offset += bytes);
    return () => (host.ariaBusy = `${replaying() && through < old}`);
  };
  socket.onmessage = ({ data }) => {
    if (data instanceof ArrayBuffer) {
      const drawn = advance(data.byteLength);
      backlog += data.byteLength;
      screen.write(new Uint8Array(data), () => {
        backlog -= data.byteLength;
        drawn();
      });
      if (backlog > MAX_BACKLOG_BYTES) {
        const paused = socket;
        hangUp();
        screen.write("", () => socket === paused && attach(process, offset, old, 0));
      }
      return;
    }
    /** @type {Message} */
    const message = JSON.parse(data);
    if (message.type === "attached") {
      failures = 0;
      state.textContent = "Connected";
      sendSize();
    } else if (message.type === "gap") {
      screen.write(`\r\n\x1b[2m[${message.bytes} bytes of output were dropped]\x1b[0m\r\n`, advance(message.bytes));
    } else if (message.type === "exit") {
      end(`The shell exited with code ${message.exit_code}.`);
    } else if (message.type === "error" && !message.retryable) {
      end(`Disconnected: ${message.detail}.`);
    }
  };
  socket.onclose = () => {
    if (failures === MAX_RETRIES) return end("Disconnected. Reload the page to try again.");
    state.textContent = "Reconnecting…";
    retry = setTimeout(() => attach(process, offset, old, failures + 1), Math.min(250 * 2 ** failures, 8000));
  };
}

/**
 * Goes on with a process if it still runs, and otherwise starts a shell.
 * @param {string} process
 * @returns {Promise<void>}
 */
async function open(process) {
  hangUp();
  state.textContent = "Connecting…";
  const body = new URLSearchParams({ process, cols: `${screen.cols}`, rows: `${screen.rows}` });
  const reply = await fetch(url, { method: "POST", body }).catch(() => undefined);
  if (!reply?.ok || reply.redirected) {
    state.textContent = reason((await reply?.text()) ?? "");
    return;
  }
  /** @type {{process: string, written: number}} */
  const shell = await reply.json();
  sessionStorage.setItem(url, shell.process);
  host.ariaBusy = `${shell.written > 0}`;
  screen.reset();
  screen.focus();
  attach(shell.process, 0, shell.written, 0);
}

document.getElementById("terminal-new")?.addEventListener("click", () => {
  history.replaceState(null, "", url);
  void open("");
});
void open(host.dataset.process || (sessionStorage.getItem(url) ?? ""));
