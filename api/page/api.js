// Requests to the server that sent this page. The token only ever travels in a header.

const TOKEN_KEY = "corral-token";
const PATIENCE_MS = 30_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY) ?? "",
  set: (secret) => sessionStorage.setItem(TOKEN_KEY, secret),
};

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Resolves once the answer has begun. Empty parameters are left out, and a list repeats its name. */
export const open = (path, parameters, signal, secret = token.get()) =>
  request(path, parameters, { signal }, secret);

async function request(path, parameters, options, secret) {
  const headers = secret ? { "X-Nomad-Token": secret } : {};
  const response = await fetch(urlOf(path, parameters), { ...options, headers, cache: "no-store" });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response;
}

export const urlOf = (path, parameters) => new URL(`../v1/${path}?${query(parameters)}`, location);

/** Writes once, and never again by itself. Resolves to the answer's JSON, if it has any. */
export async function send(method, path, parameters, body, secret = token.get()) {
  const options = { method, body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE_MS) };
  const text = await (await request(path, parameters, options, secret)).text();
  return text ? JSON.parse(text) : null;
}

export const query = (parameters) =>
  new URLSearchParams(
    Object.entries(parameters).flatMap(([name, values]) =>
      [values]
        .flat()
        .filter(Boolean)
        .map((value) => [name, value]),
    ),
  ).toString();

const patiently = (signal) => AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);

export async function get(path, parameters, signal, secret) {
  return (await open(path, parameters, patiently(signal), secret)).json();
}

export async function getPage(path, parameters, signal) {
  const response = await open(path, parameters, patiently(signal));
  return { rows: await response.json(), next: response.headers.get("X-Nomad-NextToken") };
}

/** What the token may see. With `stale`, it is known even while there is no leader. */
export const getAccess = (signal, secret) =>
  get("ui/access", { namespace: "*", stale: true }, signal, secret);

export async function* textOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) yield piece.value;
}

export const describe = (error) =>
  error instanceof ApiError ? error.message : "The server does not answer.";

/** For a `catch`, where it is no fault that something is not there. */
export function nullIfMissing(error) {
  if (error.status === 404) return null;
  throw error;
}
