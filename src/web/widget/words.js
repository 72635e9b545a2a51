// Messages, amounts and times in the element's language.
/* exported Words */

class Words {
  locale = "en";
  #element;

  /** @param {DropGate} element */
  constructor(element) {
    this.#element = element;
  }

  /** The page may change its language at any time. */
  readLocale() {
    try {
      [this.locale] = Intl.getCanonicalLocales(this.#element.closest("[lang]")?.getAttribute("lang")?.replace("_", "-") || navigator.language);
    } catch {
      this.locale = "en";
    }
  }

  /** @type {(key: string | undefined, n?: string | number) => string} */
  say = (key, n = "") => {
    if (!key) return "";
    const text = this.#element.messages[key] ?? MESSAGES[key]?.[this.locale.startsWith("zh") ? 1 : 0] ?? "";
    return text.replace("{n}", () => (typeof n === "number" ? n.toLocaleString(this.locale) : n));
  };

  /** @type {(price: number, doc: SaleDocument) => string} */
  money = (price, { currency, currency_exponent }) => {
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
