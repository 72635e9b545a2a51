//! One order at the authority.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};

use super::challenge::AcmeChallenge;
use super::client::Client;
use super::storage::{Storage, StoredAccount};
use super::{Certificates, READ_EVERY};
use crate::config::https::Acme;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
/// Long enough for every gateway that shares the folder to have read a challenge.
const SHARING_DELAY: Duration = READ_EVERY.saturating_mul(3);
const SETTLING_POLLS: usize = 60;

/// The authority turned these domains down, and would do the same for any gateway.
#[derive(Debug)]
pub struct RefusedDomains {
    pub domains: Vec<String>,
    reason: String,
}

impl std::fmt::Display for RefusedDomains {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.reason)
    }
}

impl std::error::Error for RefusedDomains {}

/// Returns the chain and its key in PEM.
pub async fn place(
    acme: &Acme,
    storage: &Storage,
    client: &Client,
    domains: &[String],
    kind: ChallengeType,
    listeners: &Certificates,
) -> Result<String> {
    let account = account(acme, storage, client).await.with_context(|| format!("no account at {}", acme.directory))?;
    complete(acme, storage, &account, domains, kind, listeners).await.map_err(|error| {
        let Some(instant_acme::Error::Api(problem)) = error.downcast_ref() else { return error };
        let is_named = |domain: &&String| {
            problem
                .subproblems
                .iter()
                .any(|one| matches!(&one.identifier, Some(Identifier::Dns(name)) if name == *domain))
        };
        let named: Vec<_> = domains.iter().filter(is_named).cloned().collect();
        RefusedDomains { domains: if named.is_empty() { domains.into() } else { named }, reason: problem.to_string() }
            .into()
    })
}

async fn complete(
    acme: &Acme,
    storage: &Storage,
    account: &Account,
    domains: &[String],
    kind: ChallengeType,
    listeners: &Certificates,
) -> Result<String> {
    let identifiers: Vec<_> = domains.iter().cloned().map(Identifier::Dns).collect();
    let ordered = account.new_order(&NewOrder::new(&identifiers)).await;
    if let Err(instant_acme::Error::Api(problem)) = &ordered
        && problem.r#type.as_deref() == Some("urn:ietf:params:acme:error:accountDoesNotExist")
    {
        storage.save_account(None).await?;
        bail!("the authority has forgotten the account");
    }
    let mut order = ordered?;

    let challenges = open_challenges(&mut order, &kind).await?;
    let must_wait = acme.is_shared && !challenges.is_empty();
    storage.save_challenges(&challenges).await?;
    listeners.answer(challenges)?;
    if must_wait {
        tokio::time::sleep(SHARING_DELAY).await;
    }
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status == AuthorizationStatus::Pending {
            authorization.challenge(kind.clone()).context("the challenge is gone")?.set_ready().await?;
        }
    }
    match order.poll_ready(&POLLING).await {
        Ok(OrderStatus::Ready) => {}
        other => {
            let fallback = other.map_or_else(Into::into, |_| anyhow!("the authority refused the order"));
            return Err(failed_challenges(&mut order).await.map_or(fallback, Into::into));
        }
    }
    let key = order.finalize().await?;
    Ok(format!("{}\n{key}", order.poll_certificate(&POLLING).await?))
}

async fn account(acme: &Acme, storage: &Storage, client: &Client) -> Result<Account> {
    let builder = Account::builder_with_http(Box::new(client.clone()));
    if let Some(stored) = storage.account().await?.filter(|stored| stored.email == acme.email) {
        return Ok(builder.from_credentials(stored.credentials).await?);
    }
    let contact = acme.email.as_ref().map(|email| format!("mailto:{email}"));
    let contact = contact.as_deref();
    let new = NewAccount { contact: contact.as_slice(), terms_of_service_agreed: true, only_return_existing: false };
    let (account, credentials) = builder.create(&new, acme.directory.to_string(), None).await?;
    storage.save_account(Some(&StoredAccount { email: acme.email.clone(), credentials })).await?;
    Ok(account)
}

/// None for a domain that the authority has validated lately.
async fn open_challenges(order: &mut Order, kind: &ChallengeType) -> Result<Vec<AcmeChallenge>> {
    let (mut authorizations, mut open) = (order.authorizations(), Vec::new());
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status == AuthorizationStatus::Pending {
            let offered = authorization.challenge(kind.clone());
            let offered = offered.with_context(|| format!("the authority offers no {} challenge", name(kind)))?;
            open.push(AcmeChallenge {
                domain: offered.identifier().to_string(),
                token: offered.token.clone(),
                key_authorization: offered.key_authorization().as_str().into(),
            });
        }
    }
    Ok(open)
}

/// The authority's own account of it, which usually names a wrong DNS record or a closed port.
async fn failed_challenges(order: &mut Order) -> Option<RefusedDomains> {
    let (mut authorizations, mut polls, mut failed) = (order.authorizations(), 0..SETTLING_POLLS, Vec::new());
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        // The order fails with its first challenge. The others must end too, to tell which domains work.
        while authorization.refresh().await.is_ok_and(|state| state.status == AuthorizationStatus::Pending)
            && polls.next().is_some()
        {
            tokio::time::sleep(READ_EVERY / 2).await;
        }
        let domain = authorization.identifier().to_string();
        let problem = authorization.challenges.iter().find_map(|one| Some((name(&one.r#type), one.error.as_ref()?)));
        failed.extend(
            problem.map(|(kind, problem)| {
                (domain.clone(), format!("the {kind} challenge for {domain} failed: {problem}"))
            }),
        );
    }
    let (domains, reasons): (Vec<_>, Vec<_>) = failed.into_iter().unzip();
    (!domains.is_empty()).then(|| RefusedDomains { domains, reason: reasons.join("; ") })
}

fn name(kind: &ChallengeType) -> &'static str {
    if *kind == ChallengeType::Http01 { "HTTP-01" } else { "TLS-ALPN-01" }
}
