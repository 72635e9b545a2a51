// What pow.js and draw.js share. Each runs as a worker, or as a plain script where the page cannot start one.
/* exported HASHES_PER_SLICE, offerJob */

/** A job yields this often, so that a page which runs it stays responsive. */
const HASHES_PER_SLICE = 20_000;

/** @typedef {(input: any) => Generator<void, any>} Job */

/** @param {Job} job */
function offerJob(job) {
  if (typeof document !== "undefined") return void Object.assign(document.currentScript ?? {}, { exports: job });
  self.onmessage = ({ data }) => {
    const run = job(data);
    let step = run.next();
    while (!step.done) step = run.next();
    self.postMessage(step.value);
  };
}
