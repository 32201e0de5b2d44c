// Loads the package and the handlers that the host sends, so that nothing needs installing, and runs them.

const { readSync, writeSync } = require("node:fs");
const { registerHooks } = require("node:module");
const { pathToFileURL } = require("node:url");

function read(length) {
  const bytes = Buffer.alloc(length);
  for (let done = 0; done < length; ) {
    const more = readSync(0, bytes, done, length - done);
    if (more === 0) process.exit(0);
    done += more;
  }
  return bytes;
}

const sent = JSON.parse(read(read(4).readUInt32BE()));
if (!process.features.typescript || !registerHooks) {
  const message = `this is Node ${process.versions.node}; install 22.18 or later, or set [node] interpreter`;
  const frame = Buffer.from(`    ${JSON.stringify({ type: "error", message })}`);
  frame.writeUInt32BE(frame.length - 4);
  writeSync(0, frame);
  process.exit(1);
}

// The package seems to lie in the deployment, so that its own imports find the deployment's packages.
const inPackage = (file) => pathToFileURL(`.agtp-host/${file}`).href;
const sources = new Map([
  ...sent.package.map(([file, text]) => [inPackage(file), text]),
  ...Object.entries(sent.files).map(([file, text]) => [pathToFileURL(file).href, Buffer.from(text, "latin1")]),
]);

registerHooks({
  resolve(specifier, context, next) {
    const own = /^agtp-host(?:\/(.+))?$/.exec(specifier);
    const base = own ? inPackage(own[1] ?? "index") : /^(\.|file:)/.test(specifier) && new URL(specifier, context.parentURL).href;
    // TypeScript lets an import leave out its file's ending, or give that of the compiled file.
    const urls = base ? [base, base.replace(/js$/, "ts"), ...[".ts", ".js", "/index.ts", "/index.js"].map((end) => base + end)] : [];
    const url = urls.find((each) => sources.has(each));
    return url ? { url, shortCircuit: true } : next(specifier, context);
  },
  load(url, context, next) {
    const format = url.endsWith("ts") ? "module-typescript" : "module";
    return sources.has(url) ? { format, source: sources.get(url), shortCircuit: true } : next(url, context);
  },
});

process.removeAllListeners("warning").on("warning", (warning) => {
  if (warning.name !== "ExperimentalWarning") console.error(String(warning));
});
import(inPackage("worker/main.ts")).then(({ main }) => main(Object.keys(sent.files)));
