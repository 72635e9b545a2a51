// What survives a refresh.
/* exported Saved */

/**
 * `inDoubt`: the token was sent and no answer has settled it, so it may already be an order.
 * @typedef {{product: string, token: string, expires: string, quantity: number, inDoubt: boolean}} Ticket
 */
/**
 * @typedef {object} SavedValues
 * @property {string} receipt
 * @property {Ticket} ticket
 * @property {{order: string, ticket: Ticket}} queued kept until the ledger has the order, as Redis may lose it
 * @property {number} ready when the cool-down ends, on the gateway's clock
 * @property {string} confirmed the last order that this browser bought or confirmed
 * @property {string} seed_hash as it was at entry
 */

/** Values for one sale, or for one account in it. They are read at each use, because other tabs write them too. */
class Saved {
  #prefix;
  /** @type {Record<string, any>} values that storage refused, which last as long as the page */
  #unsaved = {};

  /** @param {string} scope */
  constructor(scope) {
    this.#prefix = `dropgate:${scope}:`;
  }

  /**
   * @template {keyof SavedValues} Name
   * @param {Name} name
   * @returns {SavedValues[Name] | null}
   */
  get(name) {
    try {
      return name in this.#unsaved ? this.#unsaved[name] : JSON.parse(localStorage.getItem(this.#prefix + name) ?? "null");
    } catch {
      return null;
    }
  }

  /**
   * @template {keyof SavedValues} Name
   * @param {Name} name
   * @param {SavedValues[Name] | null} value
   */
  set(name, value) {
    try {
      if (value === null) localStorage.removeItem(this.#prefix + name);
      else localStorage.setItem(this.#prefix + name, JSON.stringify(value));
      delete this.#unsaved[name];
    } catch {
      this.#unsaved[name] = value;
    }
  }
}
