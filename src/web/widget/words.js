// Messages, amounts and times in the element's language. English is built in, and any other is fetched when it is used.
/* exported Words */

/** @typedef {Record<string, string | Partial<Record<Intl.LDMLPluralRule, string>>>} Messages one text, or one for each plural form */

const LANGUAGES = ["de", "es", "fr", "it", "ja", "ko", "nl", "pl", "pt", "zh"];
/** A buyer is better served in English than not at all. */
const LANGUAGE_WAIT_MS = 2_000;
const LANGUAGE_RETRY_MS = 10_000;

/** @type {Map<string, {askedAt: number, isDue: boolean, messages?: Messages}>} `isDue` while it is worth waiting for */
const translations = new Map();

/**
 * @param {string} language
 * @param {() => void} changed
 */
function translation(language, changed) {
  const before = translations.get(language);
  if (before && (before.messages || performance.now() - before.askedAt < LANGUAGE_RETRY_MS)) return before;
  /** @type {NonNullable<typeof before>} */
  const asked = { askedAt: performance.now(), isDue: !before };
  const settle = () => {
    asked.isDue = false;
    changed();
  };
  translations.set(language, asked);
  setTimeout(settle, LANGUAGE_WAIT_MS);
  fetch(`${API_BASE}${language}.json`)
    .then(async (response) => (asked.messages = response.ok ? await response.json() : undefined))
    .then(settle, settle);
  return asked;
}

class Words {
  locale = "en";
  #element;
  /** @type {Messages | undefined} */
  #translated;

  /** @param {DropGate} element */
  constructor(element) {
    this.#element = element;
  }

  /**
   * The page may change its language at any time.
   * @returns {boolean} false while the language is on its way
   */
  readLocale() {
    try {
      [this.locale] = Intl.getCanonicalLocales(this.#element.closest("[lang]")?.getAttribute("lang")?.replace("_", "-") || navigator.language);
    } catch {
      this.locale = "en";
    }
    const [language] = this.locale.split("-"), found = LANGUAGES.includes(language) ? translation(language, reconcile) : undefined;
    this.#translated = found?.messages;
    return !found?.isDue;
  }

  /** @type {(key?: string, n?: string | number) => string} */
  say = (key = "", n = "") => {
    const message = this.#element.messages[key] ?? this.#translated?.[key] ?? ENGLISH[key] ?? "";
    const text = typeof message === "string" ? message : (message[new Intl.PluralRules(this.locale).select(Number(n))] ?? message.other ?? "");
    return text.replace("{n}", () => (typeof n === "number" ? n.toLocaleString(this.locale) : n));
  };

  /** @type {(price: number, doc: SaleDocument | null) => string} */
  money = (price, doc) => {
    const { currency, currency_exponent } = doc ?? {};
    if (!price || !currency) return "";
    // The decimals that a browser shows for a currency are not always ISO 4217's, as for HUF and IDR.
    const exponent = currency_exponent ?? 2, amount = price / 10 ** exponent;
    const decimals = Number.isInteger(amount) ? {} : { minimumFractionDigits: exponent, maximumFractionDigits: exponent };
    return amount.toLocaleString(this.locale, { style: "currency", currency, ...decimals });
  };

  /** @type {(ms: number) => string} */
  duration = (ms) => {
    const seconds = Math.ceil(ms / 1000), days = Math.floor(seconds / 86_400);
    const time = new Date((seconds % 86_400) * 1000).toISOString().slice(seconds < 3600 ? 14 : 11, 19);
    return days ? `${this.say("days", days)} ${time}` : time;
  };
}
