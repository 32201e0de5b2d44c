// Asks the host, with the token of the link that opened the console.

const PATIENCE_MS = 15_000;

// A tab keeps the token of its own link. A new tab takes that of the link opened last.
const token = () => sessionStorage.getItem("token") ?? localStorage.getItem("token");

export function signIn(given) {
  for (const storage of [sessionStorage, localStorage]) storage.setItem("token", given);
}

export function signOut() {
  if (localStorage.getItem("token") === token()) localStorage.removeItem("token");
  sessionStorage.removeItem("token");
}

export function queryString(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return given.map(([name, value], place) => `${place ? "&" : "?"}${name}=${encodeURIComponent(value)}`).join("");
}

export const ask = (path, fields = {}, patience = PATIENCE_MS) => send(`${path}${queryString(fields)}`, patience);
export const post = (path, fields) => send(path, PATIENCE_MS, { method: "POST", body: JSON.stringify(fields) });

async function send(path, patience, request) {
  const options = { ...request, headers: { Authorization: `Bearer ${token()}` }, signal: AbortSignal.timeout(patience) };
  let response, body;
  try {
    response = await fetch(`/api/${path}`, options);
    body = await response.json();
  } catch {
    throw new Error("The host does not answer. Check that it is running, and try again.");
  }
  if (!response.ok) throw Object.assign(new Error(body.explanation), { details: body });
  return body;
}
