//! Holds the import rules of `docs/architecture.md`.

use std::path::{Path, PathBuf};

/// From the top. A module may import only from rows below its own.
const LAYERS: [&[&str]; 16] = [
    &["main", "lib"],
    &["cli"],
    &["loadgen"],
    &["runtime"],
    &["admin"],
    &["edge"],
    &["service"],
    &["gate"],
    &["worker"],
    &["fleet"],
    &["deduct"],
    &["ledger"],
    &["live_sale"],
    &["config", "telemetry", "web"],
    &["batch", "clock", "health", "semaphore", "tasks"],
    &["domain"],
];
const WITHOUT_IO: [&str; 2] = ["gate", "domain"];
const IO: [&str; 16] = [
    "tokio::",
    "reqwest",
    "redis::",
    "sqlx",
    "std::fs",
    "std::thread",
    "TcpStream",
    "::now()",
    "async ",
    "crate::batch",
    "crate::clock",
    "crate::tasks",
    "crate::worker",
    "crate::fleet",
    "crate::deduct",
    "crate::ledger",
];

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Each line of code outside comments and unit tests, with its top-level module and its place.
fn code() -> Vec<(String, String, String)> {
    let (root, mut lines) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    for path in files_in(&root) {
        let inner = path.strip_prefix(&root).unwrap();
        if path.extension().is_none_or(|extension| extension != "rs") || path.ends_with("tests.rs") {
            continue;
        }
        let module = inner.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let text = std::fs::read_to_string(&path).unwrap();
        let numbered = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines().zip(1..);
        for (line, number) in numbered.filter(|(line, _)| !line.trim_start().starts_with("//")) {
            lines.push((module.into(), format!("{}:{number}", inner.display()), line.into()));
        }
    }
    assert!(lines.len() > 10_000);
    lines
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("`{module}` needs a place in LAYERS"))
}

#[test]
fn no_module_imports_one_above_it() {
    let mut wrong = Vec::new();
    for (module, place, line) in code() {
        for path in line.split("crate::").skip(1) {
            // `crate::{a, b::c}` names several.
            let group = path.strip_prefix('{').map_or(vec![path], |group| group.split(',').collect());
            let names =
                group.into_iter().filter_map(|path| path.trim().split(|c: char| !c.is_alphabetic() && c != '_').next());
            let imported = names.filter(|name| *name != "named_enum" && !name.is_empty());
            wrong.extend(imported.filter(|name| layer(name) < layer(&module)).map(|name| format!("{place}: {name}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn gate_and_domain_use_no_runtime_network_store_or_clock() {
    let does_io = |(module, _, line): &(String, String, String)| {
        WITHOUT_IO.contains(&module.as_str()) && IO.iter().any(|word| line.contains(word))
    };
    assert_eq!(code().into_iter().filter(does_io).collect::<Vec<_>>(), []);
}
