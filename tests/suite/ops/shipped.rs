//! The sample configuration, its schema, the systemd units and the manual.

use std::{fs, path::PathBuf, process::Command};

use tempfile::tempdir;

use super::{in_project, read};
use crate::harness::*;

/// The sample with its commented-out settings switched on.
fn sample_with_every_setting() -> String {
    let switch_on = |line: &str| match line.trim_start().strip_prefix('#') {
        Some(rest) if !rest.starts_with(' ') => line.replacen('#', "", 1),
        _ => line.to_owned(),
    };
    read("conf/dropgate.yaml").lines().map(|line| switch_on(line) + "\n").collect()
}

/// The README and every page of the manual, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(in_project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|end| end == "md")).chain([in_project("README.md")]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Checks each `(name, YAML)`, laid over the sample, against the output of `dropgate schema`.
async fn check_schema(fragments: &[(String, String)]) -> Output {
    let dir = tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = dir.path().join(name);
        fs::write(&path, text).unwrap();
        path
    };
    let schema = dropgate(dir.path(), &["schema"]).await.ok().stdout;
    let mut files = vec![write("schema.json", &schema), in_project("conf/dropgate.yaml")];
    files.extend(fragments.iter().map(|(name, text)| write(name, text)));
    let files: Vec<_> = files.iter().map(|path| path.to_str().unwrap()).collect();
    python("tests/suite/ops/check_schema.py", &files).await
}

#[tokio::test]
async fn sample_passes_check_with_every_commented_setting_switched_on() {
    let dir = tempdir().unwrap();
    dropgate(dir.path(), &["init"]).await.ok();
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for (name, text) in [
        ("dropgate.yaml", sample_with_every_setting()),
        ("products.csv", read("conf/products.csv")),
        ("cert.pem", pair.cert.pem()),
        ("key.pem", pair.signing_key.serialize_pem()),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let mut command = Command::new(BINARY);
    command.current_dir(&dir).arg("check").env("DROPGATE_LEDGER", "postgres://127.0.0.1/dropgate");
    command.env("DROPGATE_WEBHOOK_SECRET", WEBHOOK_SECRET);
    run(command).await.ok();
}

#[tokio::test]
async fn schema_accepts_the_sample_and_the_manuals_examples() {
    let mut fragments = vec![("every-setting".to_owned(), sample_with_every_setting())];
    for (path, text) in pages() {
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for (n, block) in blocks.filter(|block| !block.starts_with("# prometheus.yml")).enumerate() {
            fragments.push((format!("{}-example-{}", path.file_name().unwrap().display(), n + 1), block.to_owned()));
        }
    }
    assert!(fragments.len() > 1, "the manual has no examples");
    let output = check_schema(&fragments).await;
    assert_eq!(output.code, 0, "{}", output.stderr);
}

#[tokio::test]
async fn schema_refuses_misspelt_keys_and_wrong_values() {
    let mistakes = [
        ("top-level", "orign: http://127.0.0.1:3000"),
        ("nested", "limits: {usr: 1/5s}"),
        ("secret", "secret: {fiel: secret.key}"),
        ("sale", "sales: [{id: a, pay_whithin: 5m, products: [{id: b, stock: 1}]}]"),
        ("product", "sales: [{id: a, products: [{id: b, stock: 1, per_usr: 2}]}]"),
        ("mode", "sales: [{id: a, mode: raffle, products: [{id: b, stock: 1}]}]"),
        ("stock", "sales: [{id: a, products: [{id: b, stock: -1}]}]"),
    ];
    let errors = check_schema(&mistakes.map(|(name, text)| (name.to_owned(), text.to_owned()))).await.stderr;
    let mut refused: Vec<_> = errors.lines().map(|line| line.split(':').next().unwrap()).collect();
    refused.dedup();
    assert_eq!(refused, mistakes.map(|(name, _)| name), "{errors}");
}

#[tokio::test]
async fn units_pass_systemd_verify_and_are_hardened() {
    let dir = tempdir().unwrap();
    for name in ["dropgate.service", "dropgate-worker.service"] {
        // `verify` insists that the program exists.
        let unit = dir.path().join(name);
        fs::write(&unit, read(&format!("systemd/{name}")).replace("/usr/bin/dropgate", BINARY)).unwrap();
        let analyze = async |args: &[&str]| {
            let mut command = Command::new("systemd-analyze");
            command.args(args).arg(&unit);
            run(command).await.ok()
        };
        let warnings = analyze(&["verify"]).await.stderr;
        assert!(!warnings.contains(name), "{warnings}");
        // An exposure of at most 2.0 out of 10.
        analyze(&["security", "--offline=true", "--threshold=20"]).await;
    }
}

/// The fragment that links to a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
}

#[test]
fn links_in_the_manual_lead_somewhere() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == fragment);
            if !target.exists() || !(fragment.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
