// Takes the token from the link, and shows the page that the fragment names.

import { agent, agents } from "./agents.js";
import { escalations, live } from "./live.js";
import { ask, empty, heading } from "./parts.js";
import { chain, tree } from "./records.js";
import { run, runs } from "./runs.js";

const PAGES = new Map(Object.entries({ agents, agent, chain, tree, runs, run, escalations, live }));

async function show() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.setItem("token", location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/agents");
  }
  const asked = location.hash;
  const [, name, ...rest] = asked.split("/");
  let content;
  try {
    const host = await ask("host");
    document.getElementById("server").textContent = host.server_id;
    content = await (PAGES.get(name) ?? agents)(host, ...rest.map(decodeURIComponent));
  } catch (error) {
    content = [heading("This cannot be shown"), empty(error.message)];
  }
  if (location.hash !== asked) return;
  const section = name === "agent" || (name === "chain" && rest.length) ? "agents" : name === "run" ? "runs" : name;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${section}` ? "page" : null;
  }
  document.querySelector("main").replaceChildren(...content.filter(Boolean));
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
show();
