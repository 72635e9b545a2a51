//! One order at the authority.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};

use super::challenge::Challenge;
use super::storage::{Storage, StoredAccount};
use super::{Certificates, READ_EVERY};
use crate::config::https::Acme;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
/// Long enough for every gateway that shares the folder to have read a challenge.
const SHARING_DELAY: Duration = READ_EVERY.saturating_mul(3);

/// Returns the chain and its key in PEM.
pub async fn place(acme: &Acme, storage: &Storage, kind: ChallengeType, listeners: &Certificates) -> Result<String> {
    let identifiers: Vec<_> = acme.domains.iter().cloned().map(Identifier::Dns).collect();
    let account = account(acme, storage).await.with_context(|| format!("no account at {}", acme.directory))?;
    let ordered = account.new_order(&NewOrder::new(&identifiers)).await;
    if let Err(instant_acme::Error::Api(problem)) = &ordered
        && problem.r#type.as_deref() == Some("urn:ietf:params:acme:error:accountDoesNotExist")
    {
        storage.save_account(None).await?;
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
            return Err(failed_challenge(&mut order).await.unwrap_or(fallback));
        }
    }
    let key = order.finalize().await?;
    Ok(format!("{}\n{key}", order.poll_certificate(&POLLING).await?))
}

async fn account(acme: &Acme, storage: &Storage) -> Result<Account> {
    let builder = acme.ca.as_ref().map_or_else(Account::builder, Account::builder_with_root)?;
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
async fn open_challenges(order: &mut Order, kind: &ChallengeType) -> Result<Vec<Challenge>> {
    let (mut authorizations, mut open) = (order.authorizations(), Vec::new());
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status == AuthorizationStatus::Pending {
            let offered = authorization.challenge(kind.clone());
            let offered = offered.with_context(|| format!("the authority offers no {} challenge", name(kind)))?;
            open.push(Challenge {
                domain: offered.identifier().to_string(),
                token: offered.token.clone(),
                key_authorization: offered.key_authorization().as_str().into(),
            });
        }
    }
    Ok(open)
}

/// The authority's own account of it, which usually names a wrong DNS record or a closed port.
async fn failed_challenge(order: &mut Order) -> Option<anyhow::Error> {
    let mut authorizations = order.authorizations();
    loop {
        let mut authorization = authorizations.next().await?.ok()?;
        let state = authorization.refresh().await.ok()?;
        let failed = state.challenges.iter().find_map(|challenge| Some((&challenge.r#type, challenge.error.as_ref()?)));
        if let Some((kind, problem)) = failed {
            return Some(anyhow!("the {} challenge for {} failed: {problem}", name(kind), state.identifier()));
        }
    }
}

fn name(kind: &ChallengeType) -> &'static str {
    if *kind == ChallengeType::Http01 { "HTTP-01" } else { "TLS-ALPN-01" }
}
