//! One configuration made ready to serve: its keys prepared and its sales joined to their stock.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::auth::jwt::JwtSecrets;
use super::auth::signer::Signer;
use crate::config::Config;
use crate::config::auth::Auth;
use crate::config::values::Secret;
use crate::domain::ids::{SaleId, hex_digits};
use crate::domain::time::Millis;
use crate::live_sale::LiveSale;

pub struct Rules {
    pub config: Arc<Config>,
    pub live_sales: foldhash::HashMap<SaleId, Arc<LiveSale>>,
    pub(super) signer: Signer,
    pub(super) secrets: JwtSecrets,
    /// A rehearsal's logins have no issuer or audience.
    pub(super) rehearsal_auth: Auth,
    pub(super) dice: SipHasher13,
    /// Secrets that reloads have replaced, until the tokens that they signed have expired.
    retired: Vec<(Secret, Millis)>,
}

impl Rules {
    /// `follow` makes a sale live, given its predecessor in `before`.
    pub fn new(
        config: Arc<Config>,
        before: Option<&Rules>,
        now: Millis,
        follow: impl Fn(Arc<crate::config::Sale>, Option<&LiveSale>) -> LiveSale,
    ) -> Rules {
        let mut retired = Vec::new();
        if let Some(before) = before {
            let replaced = Some(&before.config.secrets[0]).filter(|secret| !config.secrets.contains(secret));
            retired.extend(before.retired.iter().filter(|(_, until)| *until > now).cloned());
            retired.extend(replaced.map(|secret| (secret.clone(), now + before.config.token_ttl.millis() + 2000)));
        }
        let mut signer = Signer::new(&config.secrets);
        retired.iter().for_each(|(secret, until)| signer.accept_until(secret.as_ref(), *until));
        let dice_key = signer.sign(&[], b"dice");

        let live = |sale: &Arc<crate::config::Sale>| {
            let earlier = before.and_then(|before| before.live_sales.get(&sale.id));
            (sale.id.clone(), Arc::new(follow(sale.clone(), earlier.map(Arc::as_ref))))
        };
        Rules {
            live_sales: config.sales.iter().map(live).collect(),
            secrets: JwtSecrets::new(&config),
            rehearsal_auth: Auth { user_claim: "sub".into(), ..Auth::default() },
            dice: SipHasher13::new_with_key(&std::array::from_fn(|at| dice_key[at])),
            signer,
            retired,
            config,
        }
    }

    /// The same on every gateway that has the secret. `purpose` keeps it apart from every signature.
    pub fn derive_key(&self, purpose: &str, name: &[u8]) -> [u8; 32] {
        self.signer.sign(&[purpose.as_bytes()], name)
    }

    /// Lets a browser tell accounts apart without learning their ids. It is the same on every gateway.
    pub fn account(&self, user: &str) -> [u8; 16] {
        let mut hasher = self.dice;
        ("account", user).hash(&mut hasher);
        hex_digits(hasher.finish().into())
    }

    /// The file's sales, in its order, without their practice twins.
    pub fn real_sales(&self) -> impl Iterator<Item = &Arc<LiveSale>> {
        self.config.sales.iter().filter(|sale| !sale.id.is_practice()).filter_map(|sale| self.live_sales.get(&sale.id))
    }
}
