//! For tests that run the library with no process around it.

use dropgate::config::Config;
use dropgate::deduct::redis::placement::next_terms;
use dropgate::domain::history::Author;
use dropgate::ledger::Ledger;
use dropgate::ledger::history::NewRevision;

/// Puts the configuration's sales in the ledger, as its next revision.
pub async fn publish(ledger: &Ledger, config: &Config) {
    let revision = NewRevision {
        number: ledger.current_revision().await.unwrap().map_or(1, |revision| revision.number + 1),
        digest: &config.digest,
        body: "",
        sales: &config.sales,
        policy: &config.policy,
        author: &Author { who: "test".into(), process: "test".into() },
        cause: "start",
        changes: &[],
    };
    ledger.publish(revision, next_terms, false).await.unwrap().unwrap();
}
