// Joins the browser sources into the minified scripts of src/web/dist, which the binary embeds.
// They are committed, so that a build needs no JavaScript tools. `--check` fails if one is stale.
import { createHash } from "node:crypto";
import fs from "node:fs";
import { minifySync } from "oxc-minify";

const SOURCES = "src/web/widget";
const OUTPUT = "src/web/dist";
// What the sources themselves need, so that minifying shuts out no browser.
const SYNTAX = "es2022";

/** @type {Record<string, string[]>} */
const SCRIPTS = {
  // One script with its styles, so that a shop needs one tag and a buyer one request.
  "dropgate.js": [
    "dropgate.css",
    "languages/en/dropgate.json",
    "words.js",
    "timing.js",
    "client.js",
    "compute.js",
    "model/saved.js",
    "model/sale.js",
    "model/orders.js",
    "model/purchase.js",
    "model/model.js",
    "view/state.js",
    "view/view.js",
    "view/orders.js",
    "view/sale.js",
    "panel.js",
    "picker.js",
    "card.js",
    "dropgate.js",
  ],
  "entries.js": ["languages/en/entries.json", "model/entry.js", "view/entry.js", "entries.js"],
  "check.js": ["languages/en/check.json", "check.js"],
  "room.js": ["../room/room.css", "../room/notice.js", "../room/passes.js", "../room/line.js", "../room/fetch.js", "../room/xhr.js"],
  "pow.js": ["jobs/sha256.js", "jobs/job.js", "jobs/pow.js"],
  "draw.js": ["jobs/sha256.js", "jobs/job.js", "jobs/draw.js"],
};

/**
 * It does not parse, so it suits only our own sheet: each comment has a line to itself, and no string has a space.
 * @param {string} sheet
 */
function compactCss(sheet) {
  const lines = sheet.split("\n").map((line) => line.trim());
  const joined = lines.filter((line) => !line.startsWith("/*")).join("");
  return joined.replace(/([:,;{]) | (\{)/g, "$1$2").replaceAll(";}", "}");
}

/** @param {string} file */
function read(file) {
  const text = fs.readFileSync(`${SOURCES}/${file}`, "utf8");
  if (file.endsWith(".json")) return `const ENGLISH = ${text};\n`;
  return file.endsWith(".css") ? `const STYLES = \`${compactCss(text)}\`;\n` : text;
}

/** @param {string} name @param {string} body it runs inside one function, so that the page gains no global name */
function minify(name, body) {
  const { code, errors } = minifySync(name, `(() => {\n"use strict";\n${body}})();`, { compress: { target: SYNTAX } });
  if (errors.length) throw new Error(`${name}: ${errors[0].codeframe ?? errors[0].message}`);
  return code;
}

/**
 * Makes entries.js a function of the names that it takes from dropgate.js, and has dropgate.js supply them.
 * @param {Record<string, string>} sources
 */
function link({ "dropgate.js": main, "entries.js": entries }) {
  const exported = (names) => `document.currentScript.exports = ({ ${names} }) => {\n${entries}return ENTRY_CODE;\n};`;
  // Minifying renames every variable but those that the script does not declare.
  const free = minify("entries.js", exported([]));
  const declared = [...main.matchAll(/^(?:const|class|function) (\w+)/gm)].map(([, name]) => name);
  const shared = declared.filter((name) => new RegExp(`(?<![\\w\`"]|[^.]\\.)${name}\\b`).test(free));
  const version = createHash("sha256").update(minify("entries.js", exported(shared))).digest("hex").slice(0, 8);
  return {
    "dropgate.js": `const ENTRIES_VERSION = "${version}", sharedNames = () => ({ ${shared} });\n${main}`,
    "entries.js": exported(shared),
  };
}

const sources = Object.fromEntries(Object.entries(SCRIPTS).map(([name, files]) => [name, files.map(read).join("")]));
for (const [name, source] of Object.entries({ ...sources, ...link(sources) })) {
  const [path, code] = [`${OUTPUT}/${name}`, minify(name, source)];
  if (fs.existsSync(path) && fs.readFileSync(path, "utf8") === code) continue;
  if (process.argv.includes("--check")) throw new Error(`${path} is stale: run \`npm run bundle\``);
  fs.writeFileSync(path, code);
}
