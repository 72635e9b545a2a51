// Has `XMLHttpRequest` wait in line, which jQuery, axios and htmx use. The page hears only of the last attempt.

/** @typedef {Call & {opened: [string, string, boolean?], headers: [string, string][], body?: any, sent: string, stop: AbortController}} XhrCall */

class XhrInTurn extends XMLHttpRequest {
  /** @type {XhrCall | undefined} */
  #call;
  #isWaiting = false;

  constructor() {
    super();
    // These listeners are the first, so they can keep an event from the page's.
    for (const type of ["readystatechange", "loadstart", "progress", "load", "loadend"]) {
      this.addEventListener(type, (event) => this.#hides(type) && event.stopImmediatePropagation());
    }
    for (const type of ["error", "timeout"]) this.addEventListener(type, () => this.#end());
  }

  /** @param {[method: string, url: string | URL, isAsync?: boolean]} given */
  open(...given) {
    this.#end();
    Reflect.apply(super.open, this, given);
    const [method, address, ...rest] = given, { href: url } = new URL(address, document.baseURI), stop = new AbortController();
    // A synchronous call cannot wait.
    if (!rest.length || rest[0]) this.#call = { url, signal: stop.signal, stop, opened: [method, url, ...rest], headers: [], sent: "" };
  }

  /** @type {XMLHttpRequest["setRequestHeader"]} */
  setRequestHeader(name, value) {
    super.setRequestHeader(name, value);
    this.#call?.headers.push([name, value]);
  }

  /** @type {XMLHttpRequest["send"]} */
  send(body) {
    if (this.#call) this.#sendAttempt(Object.assign(this.#call, { body }));
    else super.send(body);
  }

  abort() {
    const wasWaiting = this.#isWaiting;
    this.#end();
    super.abort();
    // Between attempts the browser has nothing to abort, and says nothing.
    if (wasWaiting) for (const type of ["abort", "loadend"]) this.dispatchEvent(new ProgressEvent(type));
  }

  /** @param {XhrCall} call */
  #sendAttempt(call) {
    call.sent = passToSend(call, new Headers(call.headers).get("Accept"));
    if (call.sent) super.setRequestHeader(PASS_HEADER, call.sent);
    super.send(call.body);
  }

  /** @param {XhrCall} call */
  #sendAgain(call) {
    if (call !== this.#call) return;
    Reflect.apply(super.open, this, call.opened);
    for (const [name, value] of call.headers) super.setRequestHeader(name, value);
    this.#sendAttempt(call);
    this.#isWaiting = false;
  }

  #end() {
    const call = this.#call;
    [this.#call, this.#isWaiting] = [undefined, false];
    call?.stop.abort();
    if (call) endCall(call);
  }

  /** @param {string} type */
  #hides(type) {
    const call = this.#call;
    if (this.#isWaiting || !call || !this.status) return this.#isWaiting;
    const head = this.#head();
    if (this.readyState !== this.DONE || type !== "readystatechange") return mayBeWait(head);
    const turn = takeReply(call, call.sent, head, mayBeWait(head) ? standingIn(this.#json()) : undefined);
    // In a later task, after the events of this attempt.
    turn?.then(() => setTimeout(() => this.#sendAgain(call)));
    if (!turn) this.#end();
    return (this.#isWaiting = Boolean(turn));
  }

  /** Asking by name would log an error for each header that another origin does not expose. */
  #head() {
    const headers = new Headers();
    for (const [, name, value] of this.getAllResponseHeaders().matchAll(/^(content-type|retry-after|x-drop-pass): ([ -~]*)/gim)) headers.set(name, value);
    return { status: this.status, headers };
  }

  #json() {
    const { response } = this;
    try {
      return this.responseType === "json" ? response : JSON.parse(response instanceof ArrayBuffer ? new TextDecoder().decode(response) : response);
    } catch {
      return null;
    }
  }
}

globalThis.XMLHttpRequest = XhrInTurn;
