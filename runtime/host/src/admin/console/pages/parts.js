// What the pages are built from. Every string becomes a text node, so nobody's words become markup.

export function make(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export async function ask(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const search = given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`/api/${path}?${search}`, { headers });
  const body = await response.json();
  if (!response.ok) throw new Error(body.explanation);
  return body;
}

export const link = (page, text) => make("a", { href: `#/${page}` }, text);
export const badge = (text, tone) => make(tone ? `span.badge.${tone}` : "span.badge", {}, text);
export const heading = (title, ...beside) => make("div.row", {}, make("h1", {}, title), ...beside);
export const empty = (text) => make("p.card.empty", {}, text);
export const number = (value) => value.toLocaleString("en");
export const time = (text) => make("time", { title: text }, `${text.slice(0, 19).replace("T", " ")} UTC`);
export const json = (value) => make("pre", {}, JSON.stringify(value, null, 2));
export const trace = (id) => make("a.mono", { href: `#/tree/${id}`, title: id }, id.slice(0, 12));

export const TONES = { active: "good", deprecated: "warn", suspended: "warn", retired: "bad" };

// Each cell is isolated, so that text which runs right to left cannot reorder its neighbours.
export const tableRow = (cells) => make("tr", {}, cells.map((cell) => make("td", {}, make("bdi", {}, cell))));

export function table(titles, body) {
  const head = make("thead", {}, make("tr", {}, titles.map((title) => make("th", {}, title))));
  return make("div.card", {}, make("table", {}, head, body));
}

export function facts(pairs) {
  return make("dl", {}, pairs.flatMap(([term, value]) => [make("dt", {}, term), make("dd", {}, value ?? "Not stated")]));
}
