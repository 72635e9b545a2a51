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
 * @property {string} won the product whose purchase began the cool-down
 * @property {Picks & {account?: string}} picks
 * @property {string} buyer
 * @property {string} seed_hash as it was at entry
 */

/** @type {Record<string, any>} values that storage refused, which last as long as the page */
const unsaved = {};

/** Values for one scope, such as a sale or an account in it. They are read at each use, because other tabs write them too. */
class Saved {
  #prefix;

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
    const key = this.#prefix + name;
    try {
      return key in unsaved ? unsaved[key] : JSON.parse(localStorage.getItem(key) ?? "null");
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
    const key = this.#prefix + name;
    try {
      if (value === null) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(value));
      delete unsaved[key];
    } catch {
      unsaved[key] = value;
    }
  }
}
