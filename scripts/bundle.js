// Joins the browser sources into the minified scripts of src/web/dist, which the binary embeds.
// They are committed, so that a build needs no JavaScript tools. `--check` fails if one is stale.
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
    "messages.js",
    "words.js",
    "timing.js",
    "client.js",
    "compute.js",
    "model/saved.js",
    "model/sale.js",
    "model/entry.js",
    "model/orders.js",
    "model/purchase.js",
    "model/model.js",
    "view.js",
    "card.js",
    "picker.js",
    "dropgate.js",
  ],
  "check.js": ["check.js"],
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
  return file.endsWith(".css") ? `const STYLES = \`${compactCss(text)}\`;\n` : text;
}

/** @param {string} name @param {string[]} files */
function bundle(name, files) {
  // Inside one function, so that the page gains no global name.
  const source = `(() => {\n"use strict";\n${files.map(read).join("")}})();`;
  const { code, errors } = minifySync(name, source, { compress: { target: SYNTAX } });
  if (errors.length) throw new Error(`${name}: ${errors[0].codeframe ?? errors[0].message}`);
  return code;
}

for (const [name, files] of Object.entries(SCRIPTS)) {
  const [path, code] = [`${OUTPUT}/${name}`, bundle(name, files)];
  if (fs.existsSync(path) && fs.readFileSync(path, "utf8") === code) continue;
  if (process.argv.includes("--check")) throw new Error(`${path} is stale: run \`npm run bundle\``);
  fs.writeFileSync(path, code);
}
