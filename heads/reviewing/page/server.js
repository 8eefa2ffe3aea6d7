// Talking to `heads review`. Nothing is shown as saved before the server has answered that it is.

import { byId, toast } from "./dom.js";

const GONE = "The command heads review has stopped. Labels shown as saved are kept: run it again, and open its new address.";

export const session = { state: null, busy: false, opening: 0, connected: true, onChange: () => {} };

async function call(address, options) {
  let response;
  try {
    response = await fetch(address, options);
  } catch {
    response = null;
  }
  const connected = response !== null && response.status !== 403;
  if (connected !== session.connected) {
    session.connected = connected;
    showStatus();
  }
  if (!connected) throw new Error(GONE);
  if (response.status === 204) return null;
  const body = await response.json().catch(() => ({ error: `The server failed (${response.status}); see its terminal.` }));
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const get = (address, query = []) => call(`${address}?${new URLSearchParams(query)}`);

export const post = (address, body = {}) =>
  call(address, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

function showStatus() {
  const { state, busy, connected } = session;
  const [tone, text] = !connected ? ["bad", "Not connected"]
    : busy ? ["working", "Saving"]
    : state?.updating ? ["working", "Saved · learning"]
    : ["good", "Saved"];
  Object.assign(byId("saved"), { className: tone, textContent: text });
  const fault = !connected ? GONE : state?.error && `Your labels are saved, but the model could not learn from them: ${state.error}`;
  Object.assign(byId("fault"), { hidden: !fault, textContent: fault });
}

function take(state) {
  if (!state || state.version < session.state?.version) return;
  session.state = state;
  showStatus();
  session.onChange(state);
}

/** Save an action and then run `after`. Another is ignored meanwhile, so that no key labels what was not yet shown. */
export async function act(address, body, after = () => {}) {
  if (session.busy) return;
  session.busy = true;
  showStatus();
  let saved = false;
  try {
    take(await post(address, body));
    saved = true;
    await after();
  } catch (error) {
    toast(saved ? error.message : `Not saved. ${error.message}`, true);
  } finally {
    session.busy = false;
    showStatus();
  }
}

/** Follow the model and any other tab. */
export async function follow() {
  try {
    take(await get("state", { version: session.state?.version ?? -1 }));
  } catch {
    // The status line says so.
  }
  setTimeout(follow, document.hidden ? 3000 : 400);
}
