//! The cache's settings, and the parameters and cookies that say nothing of which page is meant.

use anyhow::{Result, ensure};

use crate::config::file;
use crate::config::values::{Size, Span};

/// The waiting room's cookie.
pub const PASS_COOKIE: &str = "dropgate_room";
/// Names a buyer who holds an order, where their login does not come with a page view.
pub const HOLDER_COOKIE: &str = "dropgate_holder";
/// A guest's id.
pub const BUYER_COOKIE: &str = "dropgate_buyer";

/// Campaign tags and click ids that scripts in the page read. `ref` and affiliates' ids are left out, since a shop's
/// server reads those.
const TRACKING_PARAMETERS: &str = "utm_* mtm_* pk_campaign pk_kwd pk_keyword pk_source pk_medium pk_content pk_cid \
    gclid gclsrc gbraid wbraid dclid gad_source gad_campaignid srsltid _ga _gl fbclid igshid igsh msclkid twclid \
    ttclid li_fat_id epik ScCid sccid rdt_cid yclid ymclid mc_cid mc_eid _kx _ke _hsenc _hsmi hsa_* mkt_tok s_kwcid \
    ef_id bd_vid gdt_vid qz_gdt";

/// Cookies that only scripts in the browser read: analytics, advert pixels and the visitor marks of CDNs. Consent
/// cookies are left out, since a server may shape a page by them.
const ANALYTICS_COOKIES: &str = "_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utma __utmb __utmc __utmt* __utmv __utmz \
    __gads __gpi __eoi FPID FPLC FPAU \
    _fbp _fbc _ttp _tt_enable_cookie ttcsid ttcsid_* _uetsid _uetvid _uetmsclkid _clck _clsk _hjSession* _hjid _hjFirstSeen \
    _hjAbsoluteSessionInProgress _hjIncludedIn* _hjTLDTest _hjHasCachedUserAttributes _hjUserAttributesHash _pin_unauth _epik \
    _derived_epik _scid _scid_r _sctr _rdt_* _twclid _pk_* _ym_* ajs_anonymous_id ajs_user_id AMP_* amplitude_id* mp_*_mixpanel \
    __hstc __hssc __hssrc hubspotutk __kla_id _mkto_trk cto_bundle s_cc s_sq s_fid AMCV_* AMCVS_* sbjs_* \
    Hm_lvt_* Hm_lpvt_* HMACCOUNT CNZZDATA* UM_distinctid sensorsdata* __cf_bm _cfuvid cf_clearance";

pub struct Cache {
    pub size: Size,
    pub max_object: Size,
    pub ttl: Span,
    pub stale_if_error: Span,
    pub ignored_parameters: NameSet,
    pub ignored_cookies: NameSet,
}

impl Cache {
    /// No pattern may cover one of `login_cookies`.
    pub(in crate::config) fn build<'a>(
        written: file::Cache,
        memory: usize,
        login_cookies: impl Iterator<Item = &'a str>,
    ) -> Result<Cache> {
        let size = written.size.unwrap_or(Size((memory / 8).min(256 << 20)));
        ensure!(
            size.0 <= memory / 2,
            "cache.size: must be at most half of `bounds.memory`, which is {} MiB",
            memory >> 20
        );
        let cookies = format!("{ANALYTICS_COOKIES} {PASS_COOKIE} {HOLDER_COOKIE} {BUYER_COOKIE}");
        let ignored = |key, built_in: &str, added: &[String]| {
            let all = built_in.split_whitespace().chain(added.iter().map(String::as_str));
            let kept = Patterns::new("cache.keep", written.keep.0.iter().map(String::as_str))?;
            anyhow::Ok(NameSet { ignored: Patterns::new(key, all)?, kept })
        };
        let ignored_cookies = ignored("cache.ignore_cookies", &cookies, &written.ignore_cookies.0)?;
        for name in login_cookies {
            ensure!(
                !ignored_cookies.contains(name.as_bytes()),
                "cache.ignore_cookies: this covers the login cookie `{name}`, and would sign customers out; \
                 list it under `cache.keep`"
            );
        }
        Ok(Cache {
            size,
            max_object: written.max_object,
            ttl: written.ttl,
            stale_if_error: written.stale_if_error,
            ignored_parameters: ignored("cache.ignore_query", TRACKING_PARAMETERS, &written.ignore_query.0)?,
            ignored_cookies,
        })
    }
}

#[derive(Default)]
struct Patterns {
    whole: foldhash::HashSet<Box<[u8]>>,
    /// What stands before and after a `*`.
    open: Vec<(String, String)>,
}

impl Patterns {
    fn new<'a>(key: &str, written: impl Iterator<Item = &'a str>) -> Result<Patterns> {
        let mut patterns = Patterns::default();
        for pattern in written.map(str::trim) {
            let name = pattern.replacen('*', "", 1);
            ensure!(
                !name.is_empty() && !pattern.starts_with('*') && !name.contains(['*', '=', ';', ',', '&', '?', ' ']),
                "{key}: `{pattern}` is not one name, or the start of one followed by `*`"
            );
            match pattern.split_once('*') {
                Some((start, end)) => patterns.open.push((start.into(), end.into())),
                None => _ = patterns.whole.insert(name.as_bytes().into()),
            }
        }
        Ok(patterns)
    }

    fn contains(&self, name: &[u8]) -> bool {
        let fits = |(start, end): &(String, String)| {
            name.strip_prefix(start.as_bytes()).is_some_and(|rest| rest.ends_with(end.as_bytes()))
        };
        self.whole.contains(name) || self.open.iter().any(fits)
    }
}

pub struct NameSet {
    ignored: Patterns,
    kept: Patterns,
}

impl NameSet {
    pub fn contains(&self, name: &[u8]) -> bool {
        self.ignored.contains(name) && !self.kept.contains(name)
    }

    /// For `name=value`, or a name alone.
    pub fn contains_name_of(&self, pair: &[u8]) -> bool {
        self.contains(&pair[..memchr::memchr(b'=', pair).unwrap_or(pair.len())])
    }
}
