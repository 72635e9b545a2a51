//! The manual's settings for each identity provider, against tokens in that provider's shape.

use axum::{Router, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use openssl::rsa::Rsa;

use super::*;

struct Provider {
    key: EncodingKey,
    origin: Origin,
}

impl Provider {
    fn start() -> Self {
        let pair = Rsa::generate(2048).unwrap();
        let [n, e] = [pair.n(), pair.e()].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number.to_vec()));
        let keys = json!({"keys": [{"kty": "RSA", "use": "sig", "alg": "RS256", "kid": "one", "n": n, "e": e}]});
        let origin = Origin::serve(Router::new().route("/jwks", get(async move || keys.to_string())));
        Self { key: EncodingKey::from_rsa_pem(&pair.private_key_to_pem().unwrap()).unwrap(), origin }
    }

    fn sign(&self, kid: &str, claims: &Value) -> String {
        let header = Header { kid: Some(kid.into()), ..Header::new(Algorithm::RS256) };
        jsonwebtoken::encode(&header, &merged(json!({"exp": now() + 600, "iat": now()}), claims.clone()), &self.key)
            .unwrap()
    }

    /// The first YAML block under that heading of docs/logins.md, with this provider's key set.
    fn documented(&self, heading: &str) -> Value {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/logins.md")).unwrap();
        let block = manual.split_once(&format!("### {heading}\n")).unwrap().1.split("```").nth(1).unwrap();
        let settings: Value = serde_yaml::from_str(block.strip_prefix("yaml").unwrap()).unwrap();
        merged(config(settings), json!({"auth": {"secret": null, "jwks": format!("{}/jwks", self.origin.url())}}))
    }
}

#[tokio::test]
async fn documented_settings_accept_each_providers_token_and_not_a_strangers() {
    let provider = Provider::start();
    let shapes = [
        (
            "Auth0",
            json!({"iss": "https://TENANT.eu.auth0.com/", "sub": "auth0|65a1", "azp": "app",
            "aud": ["https://shop.example/api", "https://TENANT.eu.auth0.com/userinfo"], "scope": "openid"}),
        ),
        (
            "Auth0",
            json!({"iss": "https://login.shop.example/", "sub": "auth0|65a1", "aud": "https://shop.example/api"}),
        ),
        (
            "Cognito",
            json!({"iss": "https://issuer-cognito-idp.REGION.amazonaws.com/POOL_ID", "sub": "7d3a-41", "aud": "APP_CLIENT_ID"}),
        ),
        (
            "Cognito",
            json!({"iss": "https://cognito-idp.REGION.amazonaws.com/POOL_ID", "sub": "7d3a-41", "aud": "APP_CLIENT_ID",
            "token_use": "id", "cognito:username": "ann", "email_verified": true}),
        ),
        (
            "Firebase",
            json!({"iss": "https://securetoken.google.com/PROJECT_ID", "sub": "u8Jq", "user_id": "u8Jq",
            "aud": "PROJECT_ID", "auth_time": now(), "firebase": {"sign_in_provider": "password"}}),
        ),
        (
            "Keycloak",
            json!({"iss": "https://id.shop.example/realms/REALM", "sub": "f1c2-77", "aud": ["shop", "account"],
            "typ": "Bearer", "azp": "shop", "realm_access": {"roles": ["buyer"]}}),
        ),
        (
            "Supabase",
            json!({"iss": "https://PROJECT.supabase.co/auth/v1", "sub": "0b9e-13", "aud": "authenticated",
            "role": "authenticated", "is_anonymous": false, "user_metadata": {}}),
        ),
    ];
    for (name, claims) in shapes {
        let node = Node::start(provider.documented(name)).await;
        let login = provider.sign("one", &claims);
        assert_eq!(node.status_with(&login).await, 200, "{name}");
        let checked = node.cli(&["check-login", &login]).await.ok().stdout;
        assert!(checked.starts_with(&format!("user    {}\n", claims["sub"].as_str().unwrap())), "{checked}");
        let strangers = provider.sign("one", &merged(claims, json!({"iss": "https://other.example/"})));
        assert_eq!(node.status_with(&strangers).await, 401, "{name}");
    }
}

#[tokio::test]
async fn check_login_and_the_metric_give_the_exact_reason() {
    let (provider, stranger) = (Provider::start(), Provider::start());
    let node = Node::start(provider.documented("Firebase")).await;
    let good = json!({"iss": "https://securetoken.google.com/PROJECT_ID", "aud": "PROJECT_ID", "sub": "ann"});
    let with = |patch: Value| provider.sign("one", &merged(good.clone(), patch));
    let forever = jsonwebtoken::encode(&Header::new(Algorithm::RS256), &good, &provider.key).unwrap();
    let cases = [
        ("malformed", "opaque-token".into()),
        ("no_expiry", forever),
        ("expired", with(json!({"exp": now() - 60}))),
        ("not_yet_valid", with(json!({"nbf": now() + 600}))),
        ("issuer", with(json!({"iss": "https://securetoken.google.com/other"}))),
        ("audience", with(json!({"aud": "other"}))),
        ("no_user", with(json!({"sub": null}))),
        ("unknown_key", provider.sign("two", &good)),
        ("signature", stranger.sign("one", &good)),
    ];
    for (reason, login) in cases {
        let output = node.cli(&["check-login", &format!("Authorization: Bearer {login}")]).await;
        assert!(output.code == 1 && output.stderr.contains(&format!("401 ({reason})")), "{reason}: {output:?}");
        assert_eq!(node.status_with(&login).await, 401);
        assert_eq!(node.metric("login_failures_total", &[("reason", reason)]).await, 1.0, "{reason}");
    }
}

#[tokio::test]
async fn sale_can_keep_out_supabases_anonymous_users() {
    let provider = Provider::start();
    let sale = merged(sale(10), json!({"eligibility": {"not": "is_anonymous"}}));
    let node = Node::start(merged(provider.documented("Supabase"), json!({"sales": [sale]}))).await;
    let claims = json!({"iss": "https://PROJECT.supabase.co/auth/v1", "sub": "0b9e-13", "aud": "authenticated"});
    for (is_anonymous, status) in [(json!(false), 200), (json!(true), 403), (Value::Null, 403)] {
        let login = provider.sign("one", &merged(claims.clone(), json!({"is_anonymous": is_anonymous})));
        assert_eq!(node.status_with(&login).await, status, "{is_anonymous}");
    }
}
