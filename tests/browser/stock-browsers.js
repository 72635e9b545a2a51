// Chromium and a stock Firefox. Playwright drives only its own build of Firefox, so these use Puppeteer.
import puppeteer from "puppeteer-core";
import { CHROMIUM_ARGS, program } from "./harness.js";

/** Both browsers find these on loopback. */
const HOSTS = ["shop.example", "www.shop.example"];

const start = (options) => puppeteer.launch({ ...options, timeout: 120_000 });

export const BROWSERS = {
  Chromium: () => start({
    executablePath: program("chromium", "chromium-browser"),
    args: [...CHROMIUM_ARGS, "--no-sandbox", "--no-proxy-server", `--host-resolver-rules=${HOSTS.map((host) => `MAP ${host} 127.0.0.1`)}`],
  }),
  Firefox: () => start({
    browser: "firefox",
    executablePath: program("firefox-esr", "firefox"),
    extraPrefsFirefox: { "network.dns.localDomains": `${HOSTS}`, "network.proxy.type": 0 },
  }),
};
