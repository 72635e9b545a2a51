//! The one table of reply codes, their statuses, and the checks that refuse.

/// An enum whose variants have a public name and can index an array.
#[macro_export]
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $type { $(#[serde(rename = $name)] $variant),+ }

        impl $type {
            pub const ALL: &[$type] = &[$($type::$variant),+];
            pub const COUNT: usize = Self::ALL.len();

            pub const fn name(self) -> &'static str {
                match self { $($type::$variant => $name),+ }
            }

            pub fn named(name: &str) -> Option<$type> {
                match name { $($name => Some($type::$variant),)+ _ => None }
            }
        }
    };
}

macro_rules! codes {
    ($($variant:ident = $name:literal $status:literal),+ $(,)?) => {
        named_enum! { Code { $($variant = $name),+ } }

        impl Code {
            pub const fn status(self) -> u16 {
                match self { $(Code::$variant => $status),+ }
            }
        }
    };
}

codes! {
    Ok = "ok" 200,
    Ordered = "ordered" 202,
    BadRequest = "bad_request" 400,
    Unauthenticated = "unauthenticated" 401,
    Denied = "denied" 403,
    NotEligible = "not_eligible" 403,
    BadToken = "bad_token" 403,
    ChallengeRequired = "challenge_required" 403,
    EntryRequired = "entry_required" 403,
    NotHolder = "not_holder" 403,
    UnknownProduct = "unknown_product" 404,
    NotFound = "not_found" 404,
    NotOpen = "not_open" 409,
    Closed = "closed" 409,
    Paused = "paused" 409,
    NotYourTurn = "not_your_turn" 409,
    LimitReached = "limit_reached" 409,
    GuestLimit = "guest_limit" 409,
    NotHeld = "not_held" 409,
    SoldOut = "sold_out" 409,
    RateLimited = "rate_limited" 429,
    TryAgain = "try_again" 429,
    Unavailable = "unavailable" 503,
    Waiting = "waiting" 503,
    Site = "site" 200,
}

named_enum! {
    /// Who refused, in the order in which they are asked.
    Check {
        Request = "request",
        Deny = "deny",
        Flood = "flood",
        Product = "product",
        Window = "window",
        IpLimit = "ip_limit",
        Login = "login",
        Eligibility = "eligibility",
        UserLimit = "user_limit",
        Entry = "entry",
        Challenge = "challenge",
        Token = "token",
        SoldOut = "sold_out",
        Drop = "drop",
        GlobalLimit = "global_limit",
        InFlight = "in_flight",
        Store = "store",
        Route = "route",
        Origin = "origin",
    }
}
