//! One validated sale, and its practice twin.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use crate::config::file::{self, Before, ChallengeKind, Eligibility};
use crate::config::lists::{self, UserSet};
use crate::config::source::{Setting, Source};
use crate::config::values::{DropRule, Secret, Span};
use crate::config::{catalogue, money};
use crate::domain::catalogue::{Catalogue, MOST_QUANTITY, Product};
use crate::domain::entries::beacon;
use crate::domain::ids::{ProductId, SaleId};
use crate::domain::layout::Layout;
use crate::domain::terms::{Mode, Terms, WHOLE, Waves};
use crate::domain::time::{ALWAYS, Millis, NEVER, Stamp};

const MOST_SPLIT_PRODUCTS: usize = 100;
const MOST_CLAIMS: usize = 4;
const MOST_RELAYS: usize = 8;
const DRAND_RELAYS: [&str; 2] = ["https://api.drand.sh", "https://drand.cloudflare.com"];

pub struct Sale {
    pub id: SaleId,
    pub terms: Terms,
    pub catalogue: Arc<Catalogue>,
    /// Its totals are what the shop had left when it wrote the file.
    pub is_shop_export: bool,
    /// The products' further names in the shop's baskets.
    skus: Arc<Skus>,
    pub guests: bool,
    pub drop: DropRule,
    pub entry: Entry,
    pub challenge: Option<Challenge>,
    pub eligibility: Eligibility,
    pub one_per: Vec<String>,
    pub checkout: Option<String>,
    /// Where to ask for the round of `draw.beacon`.
    pub relays: Vec<reqwest::Url>,
}

type Skus = foldhash::HashMap<String, ProductId>;

pub struct Entry {
    pub required: bool,
    pub opens: Millis,
    pub closes: Millis,
    pub invited: Option<UserSet>,
}

pub struct Challenge {
    pub before: Before,
    pub proof: Proof,
}

pub enum Proof {
    Work { difficulty: u32 },
    Captcha(Captcha),
}

pub struct Captcha {
    pub verify_url: reqwest::Url,
    pub secret: Secret,
    pub site_key: Option<String>,
    /// For providers that give a score: from 0, a bot, to 1, a person.
    pub min_score: f64,
    /// Where it may be solved. If empty, on the host that the request came from.
    pub hostnames: Vec<String>,
}

impl Sale {
    /// Errors start with the key, in full.
    pub(in crate::config) fn build(written: file::Sale, zone: Option<&TimeZone>, source: &mut Source) -> Result<Sale> {
        let name = &written.id.0;
        let plain = name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let id = SaleId::new(name).filter(|_| plain && !matches!(name.as_str(), "." | ".."));
        let id = id.with_context(|| format!("sales: the id {name:?} is not 1 to 64 of A-Z a-z 0-9 . _ -"))?;
        let key = format!("sales.{id}");
        let mut time = |name: &str, text: &Option<String>, default: Millis| {
            let Some(text) = text else { return Ok(default) };
            let at = parse_time(text, zone).context(format!("{key}.{name}"))?;
            source.settings.insert(format!("{key}.{name}"), Setting::Shown(Stamp(at).to_string()));
            anyhow::Ok(at)
        };

        let mode = written.mode.unwrap_or(Mode::FirstCome);
        let (opens, closes) = (time("opens", &written.opens, ALWAYS)?, time("closes", &written.closes, NEVER)?);
        ensure!(opens < closes, "{key}.closes: must be after `opens`");
        let timed = mode != Mode::FirstCome || written.release.is_some();
        ensure!(!timed || opens != ALWAYS, "{key}.opens: required for a queue, a lottery or a staged release");
        ensure!(written.draw.is_none() || mode != Mode::FirstCome, "{key}.draw: only a queue or a lottery has one");

        let relays = written.draw.as_ref().map(|draw| relays(draw, &key)).transpose()?.unwrap_or_default();
        let (beacon, waitlist) = (!relays.is_empty(), written.waitlist);
        ensure!(!waitlist || mode == Mode::FirstCome, "{key}.waitlist: only a `first_come` sale has one");
        ensure!(
            !waitlist || !(written.entry.required || written.entry.file.is_some()),
            "{key}.waitlist: an entry joins the waiting list, so it cannot also be required for a purchase"
        );

        let latest_entry = if mode == Mode::Lottery { opens } else { closes };
        let entry_closes = time("entry.closes", &written.entry.closes, latest_entry)?;
        ensure!(
            mode != Mode::Lottery || entry_closes <= opens,
            "{key}.entry.closes: a lottery is drawn at `opens`, so its entries cannot close later"
        );
        let encoding = encoding(&written).context(format!("{key}.encoding"))?;
        let entry = Entry {
            required: written.entry.required || written.entry.file.is_some() || mode != Mode::FirstCome,
            opens: time("entry.opens", &written.entry.opens, ALWAYS)?.max(if waitlist { opens } else { ALWAYS }),
            closes: entry_closes.min(latest_entry),
            invited: (written.entry.file.as_ref())
                .map(|path| lists::users_file(source, &format!("{key}.entry.file"), path, encoding))
                .transpose()?,
        };
        ensure!(entry.invited.as_ref().is_none_or(|users| !users.is_empty()), "{key}.entry.file: lists no users");
        ensure!(entry.opens < entry.closes, "{key}.entry.opens: must be before entries close");

        let (catalogue, is_shop_export) = read_catalogue(&written, &key, encoding, source)?;
        let skus = skus(&written.products, &catalogue, &key, source)?;
        if written.guests {
            check_guests(&written, mode, &key, source)?;
        }
        let idle = [
            ("admit", written.admit.is_some() && mode != Mode::Queue),
            ("turn", written.turn.is_some() && mode == Mode::FirstCome && !waitlist),
        ];
        for (name, _) in idle.iter().filter(|(_, is_idle)| *is_idle) {
            source.unused.push(format!("{key}.{name}: has no effect in this `mode`"));
        }
        ensure!(written.one_per.0.len() <= MOST_CLAIMS, "{key}.one_per: at most {MOST_CLAIMS} claims");
        let together = written.per_user.is_some() || !written.one_per.0.is_empty();
        let layout = layout(&id, together, &catalogue);
        ensure!(
            !together || layout.split.is_empty(),
            "{key}: `buckets` must be 1 with `one_per` or a sale-wide `per_user`"
        );
        ensure!(
            layout.split.len() <= MOST_SPLIT_PRODUCTS,
            "{key}: at most {MOST_SPLIT_PRODUCTS} products may have buckets"
        );

        let positive = |name: &str, span: Span| {
            ensure!(span.millis() > 0, "{key}.{name}: must be longer than zero");
            Ok(span.millis())
        };
        let waves = written.release.as_ref().map(|release| {
            let fits = (0.001..=1.0).contains(&release.share);
            ensure!(fits, "{key}.release.share: must be from 0.001 to 1; 20% is 0.2");
            let parts = (release.share * WHOLE as f64).round() as i64;
            Ok(Waves { parts, every: positive("release.every", release.every)? })
        });
        let admit = written.admit.map(|admit| admit.0.with_context(|| format!("{key}.admit: cannot be off")));
        // Someone whose turn starts while earlier buyers are still clicking can overtake them, so turns start slowly.
        let usual_admit = (catalogue.total_stock as f64 / 20.0).clamp(10.0, 500.0);
        let per_user = written.per_user.map(u32::from);
        let most_per_product = catalogue.products().iter().map(|product| product.per_user).max().unwrap_or(1);
        let terms = Terms {
            opens,
            closes,
            pay_within: positive("pay_within", written.pay_within.unwrap_or(Span::seconds(900)))?,
            mode,
            admit_per_second: admit.transpose()?.map_or(usual_admit, |rate| rate.per_second()),
            turn: positive("turn", written.turn.unwrap_or(Span::seconds(120)))?,
            units_per_turn: per_user.unwrap_or(most_per_product),
            public_source: written.draw.map(|draw| draw.public_source.unwrap_or(beacon::SOURCE.into())),
            beacon,
            waitlist,
            per_user,
            waves: waves.transpose()?,
            currency: written
                .currency
                .as_deref()
                .map(money::currency)
                .transpose()
                .context(format!("{key}.currency"))?,
            layout,
        };
        let is_link = |url: &String| ["/", "http://", "https://"].iter().any(|start| url.starts_with(start));
        ensure!(written.checkout.iter().all(is_link), "{key}.checkout: must start with /, http:// or https://");

        let guards_list = written.guests && waitlist;
        let challenge =
            written.challenge.map(|challenge| build_challenge(challenge, &entry, guards_list, &key, source));
        Ok(Sale {
            id,
            terms,
            catalogue: Arc::new(catalogue),
            is_shop_export,
            skus: Arc::new(skus),
            guests: written.guests,
            drop: written.drop.unwrap_or(DropRule::Share(0.0)),
            challenge: challenge.transpose()?,
            entry,
            eligibility: written.eligibility,
            one_per: written.one_per.0,
            checkout: written.checkout,
            relays,
        })
    }

    /// The same products on stock of their own, open at once, with no entry or challenge.
    pub(in crate::config) fn practice(&self) -> Sale {
        let id = self.id.practice();
        let layout = layout(&id, self.terms.per_user.is_some(), &self.catalogue);
        let (mode, waves, public_source) = (Mode::FirstCome, None, None);
        Sale {
            terms: Terms {
                opens: ALWAYS,
                mode,
                waves,
                public_source,
                beacon: false,
                waitlist: false,
                layout,
                ..self.terms.clone()
            },
            id,
            catalogue: self.catalogue.clone(),
            is_shop_export: self.is_shop_export,
            skus: self.skus.clone(),
            guests: self.guests,
            drop: self.drop,
            entry: Entry { required: false, opens: ALWAYS, closes: self.terms.closes, invited: None },
            challenge: None,
            eligibility: Eligibility::default(),
            one_per: Vec::new(),
            checkout: self.checkout.clone(),
            relays: Vec::new(),
        }
    }

    pub fn product_of(&self, sku: &str) -> Option<&ProductId> {
        self.catalogue.find(sku).map(|product| &product.id).or_else(|| self.skus.get(sku))
    }

    pub fn proof_before(&self, step: Before) -> Option<&Proof> {
        self.challenge.as_ref().filter(|challenge| challenge.before == step).map(|challenge| &challenge.proof)
    }
}

/// Covers all that the ledger takes from these sales. Two lists with one digest are the same sales to it.
pub fn digest(sales: &[Arc<Sale>]) -> i64 {
    let mut hasher = siphasher::sip::SipHasher13::new();
    for sale in sales {
        (&sale.id, serde_json::to_string(&sale.terms).unwrap_or_default(), sale.catalogue.shape).hash(&mut hasher);
        sale.catalogue.products().iter().for_each(|one| (one.stock, one.per_user, one.price).hash(&mut hasher));
    }
    hasher.finish() as i64
}

fn layout(sale: &SaleId, together: bool, catalogue: &Catalogue) -> Layout {
    Layout::new(sale, together, catalogue.products().iter().map(|product| (&product.id, product.buckets)))
}

fn skus(products: &[file::Product], catalogue: &Catalogue, key: &str, source: &mut Source) -> Result<Skus> {
    let mut skus = Skus::default();
    for written in products.iter().filter(|product| !product.skus.0.is_empty()) {
        let Some(Product { id, .. }) = catalogue.find(&written.id.0) else { continue };
        let (key, names): (_, Vec<&str>) =
            (format!("{key}.products.{id}.skus"), written.skus.0.iter().map(|sku| sku.0.as_str()).collect());
        for sku in &names {
            ensure!(ProductId::new(sku).is_some(), "{key}: {sku:?} is not 1 to 128 bytes of plain text");
            let named = skus.insert(sku.to_string(), id.clone()).or(catalogue.find(sku).map(|other| other.id.clone()));
            if let Some(other) = named.filter(|other| other != id) {
                bail!("{key}: `{sku}` already stands for `{other}`");
            }
        }
        source.settings.insert(key, Setting::Shown(format!("{names:?}")));
    }
    Ok(skus)
}

/// Refuses settings that are unsafe with guests, whose ids are free and identify nobody.
fn check_guests(written: &file::Sale, mode: Mode, key: &str, source: &Source) -> Result<()> {
    ensure!(
        written.challenge.is_some() || (mode == Mode::FirstCome && !written.waitlist),
        "{key}.challenge: a queue, a lottery or a waiting list with `guests` needs one, such as {{kind: pow}}, \
         or one script could take every place"
    );
    let is_after_entry = written.challenge.as_ref().is_some_and(|challenge| challenge.before == Some(Before::Token));
    ensure!(
        !is_after_entry || (mode == Mode::FirstCome && !written.waitlist),
        "{key}.challenge.before: with `guests` it must come before the entry, or one script could take every place"
    );
    for name in ["eligibility", "one_per", "entry.file"] {
        let setting = format!("{key}.{name}");
        let is_set = source.settings.keys().any(|written| written.starts_with(&setting));
        ensure!(!is_set, "{setting}: asks who the buyer is, which no guest can show; remove it or `guests`");
    }
    Ok(())
}

/// Empty for a draw without a beacon.
fn relays(draw: &file::Draw, key: &str) -> Result<Vec<reqwest::Url>> {
    ensure!(
        draw.public_source.is_some() != draw.beacon.is_some(),
        "{key}.draw: needs either `beacon` or `public_source`"
    );
    ensure!(draw.relays.0.len() <= MOST_RELAYS, "{key}.draw.relays: at most {MOST_RELAYS}");
    let urls: Vec<&str> = match (draw.beacon, &draw.relays.0[..]) {
        (None, []) => Vec::new(),
        (None, _) => bail!("{key}.draw.relays: needs `beacon`"),
        (Some(_), []) => DRAND_RELAYS.into(),
        (Some(_), listed) => listed.iter().map(String::as_str).collect(),
    };
    urls.into_iter().map(crate::config::http_url).collect::<Result<_>>().context(format!("{key}.draw.relays"))
}

fn encoding(written: &file::Sale) -> Result<Option<&'static Encoding>> {
    let Some(label) = &written.encoding else { return Ok(None) };
    ensure!(written.products_file.is_some() || written.entry.file.is_some(), "needs `products_file` or `entry.file`");
    let found = Encoding::for_label_no_replacement(label.as_bytes());
    found
        .map(Some)
        .with_context(|| format!("`{label}` is not an encoding such as gbk, big5, shift_jis or windows-1252"))
}

/// Also returns whether it is from a shop's export.
fn read_catalogue(
    written: &file::Sale,
    key: &str,
    encoding: Option<&'static Encoding>,
    source: &mut Source,
) -> Result<(Catalogue, bool)> {
    let inline = written.products.iter().enumerate();
    let mut products = inline
        .map(|(at, product)| Product::try_from(product).with_context(|| format!("{key}.products[{at}]")))
        .collect::<Result<Vec<_>>>()?;
    let (mut origin, mut is_shop_export) = (format!("{key}.products"), false);
    if let Some(path) = &written.products_file {
        let text = source.read_as(&format!("{key}.products_file"), path, encoding)?;
        origin = format!("{key}.products_file: {}", path.display());
        let currency =
            written.currency.as_deref().map(money::currency).transpose().context(format!("{key}.currency"))?;
        let opens = written.opens.as_ref().and_then(|text| jiff::fmt::temporal::Pieces::parse(text.trim()).ok());
        let sale = catalogue::SaleFacts { currency: currency.as_deref(), opens: opens.map(|opens| opens.date()) };
        let reading = catalogue::read_csv(&text, &sale, &mut products).context(origin.clone())?;
        is_shop_export = reading.is_shop_export;
        source.unused.extend(reading.notes.iter().map(|note| format!("{origin}: {note}")));
    }
    if written.currency.is_some()
        && products.iter().any(|product| product.has_price)
        && let Some(unpriced) = products.iter().find(|product| !product.has_price)
    {
        bail!("{origin}: `{}` has no price, though others have; write 0 if it is free", unpriced.id);
    }
    let usual_limit = written.per_user.map_or(1, |most| most.get().min(MOST_QUANTITY));
    products.iter_mut().filter(|one| one.per_user == catalogue::UNSTATED).for_each(|one| one.per_user = usual_limit);
    Ok((Catalogue::new(products).context(origin)?, is_shop_export))
}

fn build_challenge(
    written: file::Challenge,
    entry: &Entry,
    guards_list: bool,
    key: &str,
    source: &mut Source,
) -> Result<Challenge> {
    let key = format!("{key}.challenge");
    let has_entry = entry.required || guards_list;
    let before = written.before.unwrap_or(if has_entry { Before::Entry } else { Before::Token });
    ensure!(before == Before::Token || has_entry, "{key}.before: `entry` needs `entry.required: true`");
    let is_captcha = written.kind == ChallengeKind::Captcha;
    ensure!(!is_captcha || written.difficulty.is_none(), "{key}.difficulty: belongs to `kind: pow`");
    let for_captcha = written.site_key.is_some() || written.min_score.is_some() || !written.hostnames.0.is_empty();
    ensure!(is_captcha || !for_captcha, "{key}: `site_key`, `min_score` and `hostnames` belong to a captcha");
    let min_score = written.min_score.unwrap_or(0.5);
    ensure!((0.0..=1.0).contains(&min_score), "{key}.min_score: must be from 0 to 1");
    let is_host = |name: &String| !name.is_empty() && !name.contains(['/', ':', '*', ' ']);
    ensure!(written.hostnames.0.iter().all(is_host), "{key}.hostnames: expected whole names such as shop.example");
    let proof = match (written.kind, written.verify_url, written.secret) {
        (ChallengeKind::Pow, None, None) => Proof::Work { difficulty: written.difficulty.map_or(100_000, u32::from) },
        (ChallengeKind::Pow, ..) => bail!("{key}: `verify_url` and `secret` belong to a captcha"),
        (ChallengeKind::Captcha, Some(url), Some(secret)) => Proof::Captcha(Captcha {
            verify_url: crate::config::http_url(&url).context(format!("{key}.verify_url"))?,
            secret: source.secret(&format!("{key}.secret"), &secret, 1)?,
            site_key: written.site_key,
            min_score,
            hostnames: written.hostnames.0,
        }),
        (ChallengeKind::Captcha, ..) => bail!("{key}: a captcha needs `verify_url` and `secret`"),
    };
    Ok(Challenge { before, proof })
}

fn parse_time(text: &str, zone: Option<&TimeZone>) -> Result<Millis> {
    let text = text.trim();
    let pieces = jiff::fmt::temporal::Pieces::parse(text).ok();
    ensure!(
        pieces.as_ref().is_none_or(|pieces| pieces.time().is_some()),
        "`{text}` needs a time of day, such as `{text} 00:00` or `{text} 23:59:59`"
    );
    // As in `2027-03-01T20:00[Asia/Tokyo]`, which outranks `timezone`.
    let own_zone = pieces.map(|pieces| pieces.to_time_zone()).transpose()?.flatten();
    let zone = own_zone.as_ref().or(zone);
    let at = match (text.parse::<jiff::Timestamp>(), text.parse::<jiff::civil::DateTime>(), zone) {
        (Ok(at), ..) => at,
        (_, Ok(local), Some(zone)) => zone.to_ambiguous_timestamp(local).unambiguous().ok().with_context(|| {
            format!("the clocks change around `{text}`, so it is not one instant; add an offset such as +01:00")
        })?,
        (_, Ok(_), None) => {
            bail!("`{text}` has no offset; add one such as +08:00, or set `timezone` (for example Asia/Shanghai)")
        }
        _ => bail!("`{text}` is not a time such as 2027-03-01T20:00:00+08:00 or 2027-03-01 20:00"),
    };
    Ok(at.as_millisecond().max(ALWAYS + 1))
}
