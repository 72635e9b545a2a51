//! Changing the rules, and reading the history.

use axum::body::Body;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;

use crate::admin::auth::Caller;
use crate::admin::error::{Answer, ApiError};
use crate::admin::{Admin, Command, Options};
use crate::domain::history::{Action, Author};
use crate::domain::time::{NEVER, Stamp};
use crate::ledger::history::RevisionRow;

const USUAL_LIMIT: u32 = 50;
const MOST_LIMIT: u32 = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ChangeQuery {
    force: bool,
    dry_run: bool,
    to: Option<u64>,
}

impl ChangeQuery {
    fn options(&self, caller: Caller) -> Options {
        Options { who: caller.name, force: self.force, dry_run: self.dry_run }
    }
}

pub async fn reload(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    query: Query<ChangeQuery>,
) -> Answer {
    Ok(Json(json!(admin.command(|done| Command::Reload { options: query.options(caller), done }).await?)))
}

/// Answers once the whole fleet runs the rules.
pub async fn apply(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    query: Query<ChangeQuery>,
    body: Body,
) -> Answer {
    // The guard has read it already, within its bound.
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(anyhow::Error::from)?;
    let body = std::str::from_utf8(&body).map_err(|_| ApiError::bad_request("the body must be UTF-8"))?.into();
    let applied = admin.command(|done| Command::Apply { body, options: query.options(caller), done }).await?;
    if let Some(number) = applied.revision.filter(|_| !query.dry_run) {
        admin.fleet.await_revision(admin.gateway, number).await?;
    }
    Ok(Json(json!(applied)))
}

pub async fn rollback(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    query: Query<ChangeQuery>,
) -> Answer {
    Ok(Json(json!(
        admin.command(|done| Command::Rollback { to: query.to, options: query.options(caller), done }).await?
    )))
}

#[derive(Deserialize)]
pub struct HistoryQuery {
    target: Option<String>,
    before: Option<jiff::Timestamp>,
    limit: Option<u32>,
}

pub async fn history(State(admin): State<Admin>, Query(query): Query<HistoryQuery>) -> Answer {
    let (before, limit) = (query.before.map_or(NEVER, |at| at.as_millisecond()), query.limit.unwrap_or(USUAL_LIMIT));
    if !(1..=MOST_LIMIT).contains(&limit) {
        return Err(ApiError::bad_request(format!("`limit` is from 1 to {MOST_LIMIT}")));
    }
    let (store, ledger) = (&admin.gateway.service.store, &admin.batchers()?.ledger);
    // Actions that are still on their way should show. If that fails, they show later.
    let _ = admin.fleet.store_actions(store).await;
    if let Some(link) = store.link() {
        let _ = link.collect_actions(ledger).await;
    }
    let revisions = if query.target.is_some() { Vec::new() } else { ledger.revisions(before, limit).await? };
    let revisions =
        revisions.into_iter().map(|RevisionRow { revision, author: Author { who, process }, cause, changes }| {
            let (number, at) = (revision.number, Stamp(revision.at));
            json!({"revision": number, "at": at, "who": who, "process": process, "cause": cause, "changes": changes})
        });
    let actions = ledger.actions(query.target.as_deref(), before, limit).await?.into_iter();
    let actions = actions.map(|Action { at, author: Author { who, process }, call, target, detail, status, .. }| {
        json!({"at": Stamp(at), "who": who, "process": process, "call": call, "target": target, "detail": detail, "status": status})
    });
    Ok(Json(json!({"revisions": revisions.collect::<Vec<_>>(), "actions": actions.collect::<Vec<_>>()})))
}
