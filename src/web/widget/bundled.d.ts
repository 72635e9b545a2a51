// What scripts/bundle.js makes of dropgate.css and languages/en, and to join entries.js to dropgate.js.
declare const STYLES: string;
/** Each script has its own. */
declare const ENGLISH: Messages;
/** The names that entries.js takes from dropgate.js. */
declare const sharedNames: () => object;
declare const ENTRIES_VERSION: string;
