// Lints the browser code and its tests.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "src/web/vendor/", "src/web/dist/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      // Users' text stays text, because nothing is ever parsed as markup.
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }))],
    },
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
  // These scripts share names across files, which tsc checks.
  { files: ["src/web/**"], rules: { "no-undef": "off", "no-redeclare": ["error", { builtinGlobals: false }] } },
  { files: ["src/web/{widget,room,waiting}/**/*.js", "src/web/admin/{charts,report}.js"], languageOptions: { sourceType: "script" } },
];
