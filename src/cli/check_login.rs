//! `dropgate check-login`: what the gate makes of a token or a cookie.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::{ConfigFile, say};
use crate::clock;
use crate::config::{Config, Secrets};
use crate::domain::view::View;
use crate::gate::auth::failure::explain;
use crate::gate::auth::jwt::Jwt;
use crate::gate::request::facts::{Facts, Peer};
use crate::gate::{Gate, Identity, Rules};
use crate::live_sale::LiveSale;
use crate::service::{key_set, whoami};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// A token, a cookie's value, or a whole `Authorization` or `Cookie` header; `-` reads it from standard input
    #[arg(allow_hyphen_values = true)]
    login: String,
}

pub async fn run(args: Args) -> Result<()> {
    let config = Arc::new(Config::load_with(&args.file.config, Secrets::OfGateway)?.0);
    let text = if args.login == "-" { std::io::read_to_string(std::io::stdin())? } else { args.login };
    let (name, value) = as_header(&config, text.trim().trim_matches('"'));
    let (gate, rules) =
        (Gate::new(config.memory), Arc::new(Rules::new(config.clone(), None, clock::wall(), without_stock)));
    if let Some(url) = config.auth.jwks_url.as_ref().filter(|_| value.contains('.')) {
        gate.verifier.jwks.set(key_set::fetch(url).await.context("auth.jwks")?);
    }
    let peer = Peer { address: [127, 0, 0, 1].into(), tls: config.listen.https.is_some() };
    let fields = [(name, value.as_bytes())];
    let facts = Facts::gather(&config, peer, "GET", b"/", fields.into_iter());
    loop {
        match gate.identify(&rules, &facts, clock::now()) {
            Identity::User { user, claims } => {
                say(format!("user    {user}\nclaims  {claims}"))?;
                let refused = gate.sales_refusing(&rules, &facts, clock::now());
                return refused
                    .iter()
                    .try_for_each(|(sale, code)| say(format!("sale `{sale}` answers {}", code.name())));
            }
            Identity::Failed(failure) => {
                let claims = facts
                    .logins()
                    .filter_map(Jwt::split)
                    .find_map(|jwt| jwt.with_claims(|json| String::from_utf8(json.into()).ok()));
                claims.iter().try_for_each(|claims| {
                    say(format!("claims, not verified  {}", claims.escape_debug().to_string().replace("\\\"", "\"")))
                })?;
                return Err(anyhow!("401 ({}): {}", failure.name(), explain(failure)));
            }
            Identity::UnknownSession(query) => {
                let page =
                    whoami::ask(&whoami::client(&config)?, &config, &query).await.context("503: auth.session.url")?;
                page.redirect.iter().try_for_each(|target| say(format!("the shop redirects to {target}")))?;
                gate.sessions.set(query.key, page.login, clock::steady_ns());
            }
        }
    }
}

fn without_stock(sale: Arc<crate::config::Sale>, _: Option<&LiveSale>) -> LiveSale {
    let view = Arc::new(View::new(&sale.catalogue, &sale.terms.layout));
    LiveSale { sale, view, tally: Arc::default(), followers: Arc::new(()) }
}

/// The header that a browser would send for what was pasted.
fn as_header(config: &Config, text: &str) -> (&'static str, String) {
    let without = |text: &'_ str, start: &str| {
        text.split_at_checked(start.len())
            .filter(|(first, _)| first.eq_ignore_ascii_case(start))
            .map(|(_, rest)| rest.trim().to_owned())
    };
    let text = without(text, "authorization:").or(without(text, "cookie:")).unwrap_or(text.into());
    let is_cookie = config.auth.cookie_names().any(|name| {
        text.split(';').any(|pair| pair.trim().starts_with(name.trim_end_matches('*')) && pair.contains('='))
    });
    match (without(&text, "bearer "), config.auth.session.as_ref().and_then(|session| session.cookies.first())) {
        (Some(token), _) => ("authorization", format!("Bearer {token}")),
        _ if is_cookie => ("cookie", text),
        (None, Some(name)) if !text.starts_with("eyJ") || text.matches('.').count() != 2 => {
            ("cookie", format!("{name}={text}"))
        }
        _ => ("authorization", format!("Bearer {text}")),
    }
}
