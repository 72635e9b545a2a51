// What only a queue, a lottery, a reservation or a waiting list needs. The gateway serves it apart, so that a plain
// sale's crowd does not load it. scripts/bundle.js hands it the names of dropgate.js that it uses.
/* exported ENTRY_CODE */

const ENTRY_CODE = { messages: ENGLISH, Entry, describeEntry, enterPanel, enteredPanel, offerPanel, outcomePanel, queuePanel, ranking };
