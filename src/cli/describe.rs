//! How the operator API's answers read in a terminal.

use serde_json::Value;

const MOST_AUDIT_ROWS: usize = 100;

pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Each column is a JSON pointer into the rows, and is headed by its last part.
fn table(rows: &[Value], columns: &[&str]) -> String {
    let headings =
        columns.iter().map(|pointer| pointer.rsplit('/').next().unwrap_or_default().to_uppercase()).collect();
    let cells =
        |row: &Value| columns.iter().map(|pointer| text(row.pointer(pointer).unwrap_or(&Value::Null))).collect();
    let lines: Vec<Vec<String>> = std::iter::once(headings).chain(rows.iter().map(cells)).collect();
    let widths: Vec<usize> =
        (0..columns.len()).map(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0)).collect();
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    lines.iter().map(|line| padded(line).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

pub fn status(status: &Value) -> String {
    let [version, pid, role, store, revision] =
        ["version", "pid", "role", "store", "revision"].map(|key| text(&status[key]));
    let mut lines = vec![format!("Dropgate {version}, process {pid}, role {role}, store {store}, revision {revision}")];
    lines.extend(items(&status["alarms"]).iter().map(|alarm| format!("ALARM: {}", text(alarm))));

    let sales: Vec<_> = items(&status["sales"]).iter().map(|sale| in_words(sale, status)).collect();
    let columns = [
        "/id",
        "/mode",
        "/state",
        "/stock",
        "/left",
        "/entries",
        "/orders/held",
        "/orders/paid",
        "/orders/expired",
        "/audit",
    ];
    lines.push(format!("\n{}", table(&sales, &columns)));
    for sale in sales.iter().filter(|sale| !items(&sale["paused_products"]).is_empty()) {
        let paused: Vec<_> = items(&sale["paused_products"]).iter().map(text).collect();
        lines.push(format!("{}: paused products: {}", text(&sale["id"]), paused.join(", ")));
    }
    for sale in sales.iter().filter(|sale| sale["to_come"].as_u64() > Some(0)) {
        let [id, to_come, next_wave] = ["id", "to_come", "next_wave"].map(|key| text(&sale[key]));
        lines.push(format!("{id}: {to_come} units to come, the next wave at {next_wave}"));
    }
    let columns = ["/name", "/role", "/pid", "/version", "/revision", "/file_is_current", "/gateway/connections"];
    lines.push(format!("\n{}", table(items(&status["fleet"]["processes"]), &columns)));

    let codes = status["gateway"]["codes"].as_object().into_iter().flatten();
    let codes: String = codes.map(|(code, count)| format!(", {count} {code}")).collect();
    lines.push(format!("\nThis gateway: {} connections{codes}", status["gateway"]["connections"]));
    if let Some(queue) = status["queue"].as_object() {
        lines.push(format!("Queue: {} orders, the oldest {} s old", queue["depth"], queue["age"]));
    }
    lines.join("\n")
}

/// The state that buyers are told would mislead an operator during an outage, or between waves.
fn in_words(sale: &Value, status: &Value) -> Value {
    let (mut row, is_old) = (sale.clone(), status["stock_is_old"] == true);
    match sale["state"].as_str() {
        Some("open" | "sold_out") if is_old => row["state"] = "not selling".into(),
        Some("sold_out") if sale["to_come"].as_u64() > Some(0) => row["state"] = "between waves".into(),
        Some("upcoming") if sale["paused"] == true => row["state"] = "upcoming, paused".into(),
        _ => {}
    }
    if is_old {
        row["left"] = format!("{} (old)", text(&sale["left"])).into();
    }
    let is_clean = status["fleet"]["audits"][text(&sale["id"])]["ok"].as_bool();
    row["audit"] = is_clean.map(|is_clean| if is_clean { "clean" } else { "FAILED" }).into();
    row
}

/// `done` is `None` for a dry run.
pub fn changes(answer: &Value, done: Option<&str>) -> String {
    let (changes, revision) = (items(&answer["changes"]), text(&answer["revision"]));
    let outcome = match (done, answer["published"] == true) {
        (Some(_), true) => format!(" The fleet has revision {revision}."),
        (None, true) => format!(" This would publish revision {revision}."),
        (Some(_), false) if changes.is_empty() => " Nothing changed.".into(),
        (None, false) if changes.is_empty() => " Nothing would change.".into(),
        (_, false) => String::new(),
    };
    let mut lines = vec![format!("{}{outcome}", done.unwrap_or("A dry run."))];
    lines.extend(changes.iter().map(|change| format!("  {}", text(change))));
    lines.extend(items(&answer["notices"]).iter().map(|notice| format!("This process: {}.", text(notice))));
    lines.join("\n")
}

pub fn history(history: &Value) -> String {
    let revision = |revision: &Value| {
        let [at, who, process, number, cause] =
            ["at", "who", "process", "revision", "cause"].map(|key| text(&revision[key]));
        let changes: String =
            items(&revision["changes"]).iter().map(|change| format!("\n    {}", text(change))).collect();
        format!("{at}  {who} at {process}: revision {number}, by {cause}{changes}")
    };
    let action = |action: &Value| {
        let [at, who, process, call, target, detail, status] =
            ["at", "who", "process", "call", "target", "detail", "status"].map(|key| text(&action[key]));
        let what = format!("{call} {target} {detail}").replace(char::is_control, " ");
        format!("{at}  {who} at {process}: {} -> {status}", what.trim_end())
    };
    let mut entries: Vec<_> = items(&history["revisions"]).iter().map(revision).collect();
    entries.extend(items(&history["actions"]).iter().map(action));
    // Each line starts with its time, so this sorts the newest first.
    entries.sort_by(|a, b| b.cmp(a));
    if entries.is_empty() { "Nothing is recorded.".into() } else { entries.join("\n") }
}

pub fn audit(audit: &Value) -> String {
    let products = items(&audit["products"]);
    let (shown, more) = products.split_at(products.len().min(MOST_AUDIT_ROWS));
    let mut lines = vec![table(shown, &["/id", "/stock", "/available", "/queued", "/held", "/paid"])];
    if !more.is_empty() {
        lines.push(format!("{} more products were checked; --json lists them.", more.len()));
    }
    lines.extend(items(&audit["problems"]).iter().map(text));
    if audit["ok"] == true {
        lines.push("ok: the counts agree.".into());
    }
    lines.join("\n")
}

pub fn order(order: &Value) -> String {
    let fields = [
        "order",
        "sale",
        "product",
        "user",
        "status",
        "quantity",
        "bought",
        "price",
        "reference",
        "test",
        "created_at",
        "pay_by",
        "updated_at",
    ];
    fields.map(|field| format!("{field:12}{}", text(&order[field]))).join("\n")
}

pub fn user(user: &Value) -> String {
    let in_words = |event: &Value| {
        let facts = ["number", "place", "product", "quantity", "seconds", "reference", "by"].into_iter();
        let facts = facts.filter(|fact| !event[fact].is_null()).map(|fact| format!("{fact} {}", text(&event[fact])));
        let mut row = event.clone();
        row["detail"] = facts.collect::<Vec<_>>().join(", ").into();
        row
    };
    let (id, events) = (text(&user["user"]), items(&user["timeline"]).iter().map(in_words).collect::<Vec<_>>());
    let mut lines = vec![match events.is_empty() {
        true => format!("User {id} has no entry and no order."),
        false => format!("User {id}\n\n{}", table(&events, &["/at", "/sale", "/event", "/order", "/detail"])),
    }];
    lines.extend((user["banned"] == true).then(|| "They are banned.".into()));
    if let refusal @ Value::Object(_) = &user["last_refusal"] {
        lines.push(format!("Last refused at {}. {}", text(&refusal["at"]), text(&refusal["message"])));
    }
    lines.extend((user["all_gateways_answered"] == false).then(|| "Not every gateway told of its refusals.".into()));
    lines.join("\n")
}
