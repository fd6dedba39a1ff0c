// Joins a terminal to a command beside a task.

import { token, urlOf } from "../api.js";
import { base64, utf8 } from "../format.js";
import { segment } from "../links.js";
import { openTerminal } from "./emulator.js";

const MOST_FRAME_BYTES = 65_536;

/** Resolves to how the command ended, in words. The terminal stays until the signal is aborted. */
export async function attach(screen, allocId, { task, command }, signal) {
  const terminal = await openTerminal(screen, signal);
  if (signal.aborted) return "";
  const asked = { task, command: JSON.stringify(command), tty: true, ws_handshake: true };
  const url = urlOf(`client/allocation/${segment(allocId)}/exec`, asked);
  const socket = new WebSocket(url.href.replace(/^http/, "ws"));
  const tell = (frame) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(frame));
  const tellSize = () => tell({ tty_size: { height: terminal.rows, width: terminal.cols } });
  let exitCode;

  socket.onopen = () => {
    tell({ version: 1, auth_token: token.get() }); // a browser can set no header here, and an address is logged
    tellSize();
    terminal.focus();
  };
  socket.onmessage = ({ data }) => {
    const { stdout, stderr, exited, result } = JSON.parse(data);
    for (const each of [stdout, stderr]) {
      if (each?.data) terminal.write(Uint8Array.from(atob(each.data), (sign) => sign.charCodeAt(0)));
    }
    if (exited) exitCode = result?.exit_code ?? 0;
  };
  terminal.onResize(tellSize);
  terminal.onData((text) => {
    const data = utf8(text);
    for (let start = 0; start < data.length; start += MOST_FRAME_BYTES) {
      tell({ stdin: { data: base64(data.subarray(start, start + MOST_FRAME_BYTES)) } });
    }
  });
  signal.addEventListener("abort", () => socket.close());

  const { reason } = await new Promise((resolve) => (socket.onclose = resolve));
  return exitCode === undefined ? reason || "The connection broke." : `The command exited with ${exitCode}.`;
}
