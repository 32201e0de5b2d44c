// What the pages are built from. Every string becomes a text node, so nobody's words become markup.

import { queryString } from "./host.js";

const SHORT_ID = 12;

// A child that is null, false or empty is left out, so that `condition && child` works.
export const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function make(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export const address = (page, fields = {}) => `#/${page}${queryString(fields)}`;
export const link = (page, fields, text) => make("a", { href: address(page, fields) }, text);
export const badge = (text, tone) => make(tone ? `span.badge.${tone}` : "span.badge", {}, text);
export const heading = (title, ...beside) => make("div.row", {}, make("h1", {}, title), beside);
export const card = (title, ...content) => make("section.card", {}, title && make("h2", {}, title), content);
export const empty = (...content) => make("p.card.empty", {}, content);
export const note = (...content) => make("p.faint", {}, content);
export const mono = (text) => make("bdi.mono", {}, text);
export const number = (value) => value.toLocaleString("en");
export const time = (text) => make("time", { title: text }, `${text.slice(0, 19).replace("T", " ")} UTC`);

export const recordLink = (id) => make("a.mono", { href: address("record", { id }), title: id }, id.slice(0, SHORT_ID));
export const runLink = (id) => make("a.mono", { href: address("run", { id }), title: id }, `…${id.slice(-SHORT_ID)}`);
export const agentLink = (id, name) => (name ? link("agent", { id }, name) : make("span.mono", { title: id }, id.slice(0, SHORT_ID)));

// JSON that the host has written out. A mark that would reorder the text is shown as its escape.
export function json(text) {
  const escape = (mark) => `\\u${mark.codePointAt(0).toString(16).padStart(4, "0")}`;
  return make("pre", {}, text.replace(/\p{Bidi_Control}/gu, escape));
}

export const TONES = { active: "good", deprecated: "warn", suspended: "warn", retired: "bad" };

// Each cell is isolated, so that text which runs right to left cannot reorder its neighbours.
export function table(titles, rows) {
  const cell = (content, place) => {
    const element = make("td", {}, make("bdi", {}, content));
    element.dataset.title = titles[place];
    return element;
  };
  const row = (cells) => (cells instanceof Element ? cells : make("tr", {}, cells.map(cell)));
  const head = make("thead", {}, make("tr", {}, titles.map((title) => make("th", {}, title))));
  return make("div.card", {}, make("table", {}, head, make("tbody", {}, rows.map(row))));
}

// A term with no value is left out.
export function facts(pairs) {
  const stated = pairs.filter(([, value]) => present([value]).length > 0);
  return make("dl", {}, stated.map(([term, value]) => [make("dt", {}, term), make("dd", {}, value)]));
}

// The links to the first page and the next one. `cursor` is the field that says where a page begins.
export function paging(page, fields, cursor, next, [first, later] = ["← Newest", "Older →"]) {
  const at = (place, text) => link(page, { ...fields, [cursor]: place }, text);
  return make("div.row", {}, fields[cursor] && at(null, first), next ? at(next, later) : null);
}
