//! Passes as text. They are signed, so the gateway keeps nothing for each visitor.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use crate::config::cache::{HOLDER_COOKIE, PASS_COOKIE};
use crate::domain::admission::{Pass, Place, Standing};
use crate::domain::ids::{BuyerIds, SaleId, UserId, decimal};
use crate::domain::time::{Millis, Now};
use crate::gate::Rules;

/// Also the longest wait.
const COOKIE_LIFE_SECONDS: u64 = 86_400;
const KIND: [&[u8]; 1] = [b"pass"];
const HOLDER: &str = "holder";

/// It only says whose orders to look at, so it is worth nothing once they hold none.
pub struct HolderPass {
    pub sale: SaleId,
    pub ids: BuyerIds,
}

/// What a visitor has shown.
#[derive(Default)]
pub struct Passes {
    pub room: Option<Pass>,
    pub holder: Option<HolderPass>,
}

impl Passes {
    /// Ignores one that is forged or has expired. Of two for the room, the better counts.
    pub fn read(&mut self, rules: &Rules, text: &[u8], now: Now) -> Option<()> {
        let mut parts = rules.signer.open(&KIND, text, now.wall)?.split(|byte| *byte == b'.');
        let kind = parts.next()?;
        if kind == HOLDER.as_bytes() {
            decimal::<Millis>(parts.next()?).filter(|until| now.wall < *until)?;
            let mut text = || String::from_utf8(BASE64.decode(parts.next()?).ok()?).ok();
            let (sale, guest, login) = (text()?, text()?, text()?);
            let sale = rules.live_sales.get(&*sale)?.sale.id.clone();
            self.holder =
                Some(HolderPass { sale, ids: BuyerIds { guest: UserId::new(&guest), login: UserId::new(&login) } });
            return Some(());
        }
        let mut number = || decimal::<u64>(parts.next()?);
        let (id, first, second) = (number()?, number()?, number()?);
        let (standing, until) = match kind {
            b"admitted" => (Standing::LetIn { until: first as Millis, ends: second as Millis }, first),
            _ => {
                let place = Place { second: first, index: second, first_number: number()? };
                (Standing::Waiting(place), (first + COOKIE_LIFE_SECONDS) * 1000)
            }
        };
        let worth = |standing| match standing {
            Standing::LetIn { until, .. } => until,
            Standing::Waiting(place) => -(place.second as Millis),
        };
        let is_better = self.room.is_none_or(|other| worth(standing) > worth(other.standing));
        (now.wall < until as Millis && is_better).then(|| self.room = Some(Pass { id, standing }))
    }
}

fn signed(rules: &Rules, text: String) -> String {
    let tag = rules.signer.sign(&KIND, text.as_bytes());
    let mut text = text + ".";
    BASE64.encode_string(tag, &mut text);
    text
}

pub fn text(rules: &Rules, Pass { id, standing }: Pass) -> String {
    let text = match standing {
        Standing::Waiting(Place { second, index, first_number }) => {
            format!("waiting.{id}.{second}.{index}.{first_number}")
        }
        Standing::LetIn { until, ends } => format!("admitted.{id}.{until}.{ends}"),
    };
    signed(rules, text)
}

pub fn holder_text(rules: &Rules, HolderPass { sale, ids }: &HolderPass, until: Millis) -> String {
    let [sale, guest, login] = [Some(sale.as_str()), ids.guest.as_deref(), ids.login.as_deref()]
        .map(|text| BASE64.encode(text.unwrap_or_default()));
    signed(rules, format!("{HOLDER}.{until}.{sale}.{guest}.{login}"))
}

/// The value of `Set-Cookie`. It holds for `shop.example` and `www.shop.example` alike, so a visitor waits once.
pub fn cookie(text: &str, host: &[u8], https: bool) -> String {
    let name = if text.starts_with(HOLDER) { HOLDER_COOKIE } else { PASS_COOKIE };
    let host = std::str::from_utf8(host).unwrap_or_default().split(':').next().unwrap_or_default();
    let domain = host.strip_prefix("www.").unwrap_or(host);
    let is_name = domain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        && domain.rsplit_once('.').is_some_and(|(_, top)| top.starts_with(|first: char| first.is_ascii_alphabetic()));
    let (scope, domain) = if is_name { ("; Domain=", domain) } else { ("", "") };
    let secure = if https { "; Secure" } else { "" };
    format!("{name}={text}; Path=/{scope}{domain}; Max-Age={COOKIE_LIFE_SECONDS}; HttpOnly; SameSite=Lax{secure}")
}
