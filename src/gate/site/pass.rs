//! The waiting room's cookie. It is signed, so the gateway keeps nothing for each visitor.

use super::Priority;
use crate::config::cache::PASS_COOKIE;
use crate::config::values::{Admit, Concurrency};
use crate::domain::ids::decimal;
use crate::domain::terms::Terms;
use crate::domain::time::{Millis, Now};
use crate::gate::Rules;

/// Also the longest wait.
const COOKIE_LIFE_SECONDS: i64 = 86_400;
const KIND: [&[u8]; 1] = [b"room"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    pub standing: Standing,
    /// Stays the same from waiting to being let in, so that copies of one cookie get one visitor's share.
    pub id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Waiting { position_us: u64 },
    LetIn { priority: Priority, until: Millis },
}

impl Pass {
    /// `None` for a cookie that is forged or has expired.
    pub fn read(rules: &Rules, cookie: &[u8], now: Now) -> Option<Pass> {
        let mut parts = rules.signer.open(&KIND, cookie, now.wall)?.split(|byte| *byte == b'.');
        let (name, time, id) = (parts.next()?, decimal::<u64>(parts.next()?)?, decimal(parts.next()?)?);
        let (standing, until) = match Priority::named(std::str::from_utf8(name).ok()?) {
            Some(priority) => (Standing::LetIn { priority, until: time as Millis }, time as Millis),
            None => (Standing::Waiting { position_us: time }, (time / 1000) as Millis + COOKIE_LIFE_SECONDS * 1000),
        };
        (now.wall < until).then_some(Pass { standing, id })
    }

    /// The value of `Set-Cookie`.
    pub fn to_header(self, rules: &Rules, https: bool) -> Box<[u8]> {
        let (name, time) = match self.standing {
            Standing::Waiting { position_us } => ("waiting", position_us),
            Standing::LetIn { priority, until } => (priority.name(), until.unsigned_abs()),
        };
        let ([mut time_text, mut id_text], mut buffer) = ([itoa::Buffer::new(); 2], [0; _]);
        let value = rules.signer.seal(&KIND, &[name, time_text.format(time), id_text.format(self.id)], &mut buffer);
        let secure = if https { "; Secure" } else { "" };
        let attributes = format!("; Path=/; Max-Age={COOKIE_LIFE_SECONDS}; HttpOnly; SameSite=Lax{secure}");
        [PASS_COOKIE.as_bytes(), b"=", value, attributes.as_bytes()].concat().into()
    }

    /// The pass for a visitor who is being served, unless the one that they have is recent enough.
    pub fn renewed(old: Option<Pass>, rules: &Rules, now: Now) -> Option<Pass> {
        let session = rules.config.site.room.session.millis();
        let is_recent =
            |pass: Pass| matches!(pass.standing, Standing::LetIn { until, .. } if until - now.wall > session * 9 / 10);
        let standing = Standing::LetIn { priority: Priority::Admitted, until: now.wall + session };
        (!old.is_some_and(is_recent))
            .then(|| Pass { standing, id: old.map_or_else(|| fastrand::u64(..), |old| old.id) })
    }

    /// For a buyer who holds an order or has a turn, as the API has just told them.
    ///
    /// Where logins are bearer tokens, a page view cannot show who holds an order, so a holder gets a pass even before
    /// there is a crowd. One may come while they pay.
    pub fn for_buyer(priority: Priority, rules: &Rules, terms: &Terms, is_crowded: bool, now: Now) -> Option<Pass> {
        let (site, is_holder) = (&rules.config.site, priority == Priority::Holder);
        let may_wait = site.has_origin() && (site.concurrency != Concurrency::Off || site.room.admit != Admit::Off);
        let is_needed = is_crowded || (is_holder && rules.config.auth.cookie.is_none());
        let until = now.wall + site.room.session.millis() + if is_holder { terms.pay_within } else { 0 };
        (may_wait && is_needed).then(|| Pass { standing: Standing::LetIn { priority, until }, id: fastrand::u64(..) })
    }
}
