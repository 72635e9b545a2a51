//! The page that a waiting visitor sees. A `Refresh` header brings them back, so it needs no script.

use std::sync::LazyLock;

use super::room::Estimate;
use crate::config::Config;
use crate::config::template::Template;
use crate::domain::codes::Code;
use crate::gate::reply::{Kind, Reply};

const PAGE: &str = include_str!("../../web/waiting.html");
/// Each marker in the page, in English and in Chinese.
const TEXTS: [(&str, [&str; 2]); 7] = [
    ("[[lang]]", ["en", "zh-Hans"]),
    ("[[title]]", ["You are in line", "您正在排队"]),
    (
        "[[reason]]",
        ["The shop is very busy. Visitors get in by order of arrival.", "访问人数较多，我们将按先后顺序放行。"],
    ),
    ("[[place]]", ["Your place, roughly", "您的大致位置"]),
    ("[[wait]]", ["Estimated wait", "预计等待"]),
    ("[[minutes]]", ["{{minutes}} min", "{{minutes}} 分钟"]),
    (
        "[[advice]]",
        [
            "Keep this page open, with cookies allowed. It reloads by itself and lets you in.",
            "请保持页面打开并允许 Cookie。页面会自动刷新，轮到您时即可进入。",
        ],
    ),
];
/// A visitor reloads after this fraction of the wait that is left, since the line may speed up.
const RELOADS_PER_WAIT: u64 = 8;
const LONGEST_REFRESH_SECONDS: u64 = 30;

static BUILT_IN: LazyLock<[Template; 2]> = LazyLock::new(|| {
    [0, 1].map(|language| {
        let fill = |page: String, (marker, texts): &(&str, [&str; 2])| page.replace(marker, texts[language]);
        Template::new(&TEXTS.iter().fold(PAGE.to_owned(), fill)).expect("our own page is small")
    })
});

pub fn write(config: &Config, in_chinese: bool, estimate: Estimate, body: &mut Vec<u8>) -> Reply {
    let template = config.site.room.page.as_ref().unwrap_or(&BUILT_IN[usize::from(in_chinese)]);
    body.clear();
    template.write(estimate.place, estimate.wait_seconds.div_ceil(60).max(1), body);
    let retry_after = (estimate.wait_seconds / RELOADS_PER_WAIT).clamp(1, LONGEST_REFRESH_SECONDS) as u32;
    // After a 503 a search engine comes back later. After a 200 it would replace or drop the shop's page.
    Reply { status: 503, retry_after, kind: Kind::Html, ..Reply::of(Code::Site) }
}
