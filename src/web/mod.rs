//! The browser code and pages, embedded in the binary.

#[derive(Clone, Copy)]
pub struct Asset {
    pub content_type: &'static str,
    pub text: &'static str,
}

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const JS: &str = "text/javascript; charset=utf-8";
pub const JSON: &str = "application/json";

pub const FALLBACK: &str = include_str!("fallback.html");

const CHART_CSS: &str = include_str!("vendor/uplot.css");
const CHART_JS: &str = include_str!("vendor/uplot.js");
const ADMIN_CSS: &str = include_str!("admin/admin.css");
const CHARTS: &str = include_str!("admin/charts.js");

/// Lacks only its data, which `report` or the dashboard puts in.
static REPORT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    include_str!("admin/report.html")
        .replace("/*STYLES*/", &[CHART_CSS, ADMIN_CSS].join("\n"))
        .replace("/*SCRIPTS*/", &[CHART_JS, CHARTS, include_str!("admin/report.js")].join("\n"))
});

fn asset((content_type, text): (&'static str, &'static str)) -> Option<Asset> {
    Some(Asset { content_type, text })
}

/// The widget's files: name, content type and text. The scripts are made by `scripts/bundle.js`.
pub const WIDGET: &[(&str, &str, &str)] = &[
    ("dropgate.js", JS, include_str!("dist/dropgate.js")),
    ("dropgate.css", CSS, include_str!("widget/dropgate.css")),
    ("entries.js", JS, include_str!("dist/entries.js")),
    ("pow.js", JS, include_str!("dist/pow.js")),
    ("check.js", JS, include_str!("dist/check.js")),
    ("draw.js", JS, include_str!("dist/draw.js")),
    ("room.js", JS, include_str!("dist/room.js")),
    ("de.json", JSON, include_str!("widget/languages/de.json")),
    ("es.json", JSON, include_str!("widget/languages/es.json")),
    ("fr.json", JSON, include_str!("widget/languages/fr.json")),
    ("it.json", JSON, include_str!("widget/languages/it.json")),
    ("ja.json", JSON, include_str!("widget/languages/ja.json")),
    ("ko.json", JSON, include_str!("widget/languages/ko.json")),
    ("nl.json", JSON, include_str!("widget/languages/nl.json")),
    ("pl.json", JSON, include_str!("widget/languages/pl.json")),
    ("pt.json", JSON, include_str!("widget/languages/pt.json")),
    ("zh.json", JSON, include_str!("widget/languages/zh.json")),
];

pub fn dashboard(name: &str) -> Option<Asset> {
    asset(match name {
        "" => (HTML, include_str!("admin/dashboard.html")),
        "actions.js" => (JS, include_str!("admin/dashboard/actions.js")),
        "api.js" => (JS, include_str!("admin/dashboard/api.js")),
        "fleet.js" => (JS, include_str!("admin/dashboard/fleet.js")),
        "history.js" => (JS, include_str!("admin/dashboard/history.js")),
        "lookup.js" => (JS, include_str!("admin/dashboard/lookup.js")),
        "main.js" => (JS, include_str!("admin/dashboard/main.js")),
        "products.js" => (JS, include_str!("admin/dashboard/products.js")),
        "report.txt" => ("text/plain; charset=utf-8", REPORT.as_str()),
        "rules.js" => (JS, include_str!("admin/dashboard/rules.js")),
        "sales.js" => (JS, include_str!("admin/dashboard/sales.js")),
        "site.js" => (JS, include_str!("admin/dashboard/site.js")),
        "support.js" => (JS, include_str!("admin/dashboard/support.js")),
        "traffic.js" => (JS, include_str!("admin/dashboard/traffic.js")),
        "admin.css" => (CSS, ADMIN_CSS),
        "charts.js" => (JS, CHARTS),
        "uplot.js" => (JS, CHART_JS),
        "uplot.css" => (CSS, CHART_CSS),
        _ => return None,
    })
}

pub fn shop(path: &str) -> Option<Asset> {
    asset(match path {
        "/" | "/checkout" => (HTML, include_str!("shop/index.html")),
        "/shop.js" => (JS, include_str!("shop/shop.js")),
        "/words.js" => (JS, include_str!("shop/words.js")),
        "/checkout.js" => (JS, include_str!("shop/checkout.js")),
        "/page.js" => (JS, include_str!("shop/page.js")),
        "/shop.css" => (CSS, include_str!("shop/shop.css")),
        _ => return None,
    })
}

/// The data goes in last, and with no `<`, so nothing in it can be taken for markup or a placeholder.
pub fn report(data: &serde_json::Value) -> String {
    REPORT.replace("/*DATA*/", &data.to_string().replace('<', "\\u003c"))
}
