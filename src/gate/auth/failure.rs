//! Why a login was not accepted.

use crate::telemetry::counts::LoginFailure;

/// Explains a failure to whoever sets up the shop's login. Buyers are told only `unauthenticated`.
pub fn explain(failure: LoginFailure) -> &'static str {
    match failure {
        LoginFailure::Missing => "the request has no bearer token, and no cookie that `auth` names",
        LoginFailure::Malformed => {
            "it is not a signed JWT with readable claims; an opaque or encrypted token needs `auth.session`"
        }
        LoginFailure::NoExpiry => "it has no `exp` claim",
        LoginFailure::Expired => "its `exp` has passed",
        LoginFailure::NotYetValid => "its `nbf` is in the future; compare the clocks",
        LoginFailure::Issuer => "its `iss` is not in `auth.issuer`; they must be equal to the last slash",
        LoginFailure::Audience => "its `aud` does not include `auth.audience`",
        LoginFailure::NoUser => "the claim that `auth.user_claim` names is missing, or is not a string or an integer",
        LoginFailure::UnknownKey => "no key in `auth` has its `kid` and suits its `alg`",
        LoginFailure::Signature => "its signature was not made with a key in `auth`",
        LoginFailure::SignedOut => "the shop says that this session is not signed in",
    }
}
