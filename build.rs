//! Joins the widget's sources into the scripts that the gateway serves, and minifies them.

use std::path::Path;
use std::{env, fs};

use oxc_codegen::{Codegen, CodegenOptions};
use oxc_minifier::{CompressOptions, Minifier, MinifierOptions};

const SOURCES: &str = "src/web/widget";
/// What the sources themselves need, so that minifying shuts out no browser.
const SYNTAX: &str = "es2022";

/// One script with its styles, so that a shop needs one tag and a buyer one request.
const WIDGET: &[&str] = &[
    "dropgate.css",
    "messages.js",
    "words.js",
    "timing.js",
    "client.js",
    "compute.js",
    "model/saved.js",
    "model/sale.js",
    "model/entry.js",
    "model/orders.js",
    "model/purchase.js",
    "model/model.js",
    "view.js",
    "card.js",
    "picker.js",
    "dropgate.js",
];
const SCRIPTS: [(&str, &[&str]); 4] = [
    ("dropgate.js", WIDGET),
    ("check.js", &["check.js"]),
    ("pow.js", &["jobs/sha256.js", "jobs/job.js", "jobs/pow.js"]),
    ("draw.js", &["jobs/sha256.js", "jobs/job.js", "jobs/draw.js"]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    for (name, files) in SCRIPTS {
        let code = files.iter().map(|file| read(file)).collect::<std::io::Result<String>>()?;
        // Inside one function, so that the page gains no global name.
        let script = minify(&format!("(() => {{\n\"use strict\";\n{code}}})();"));
        fs::write(Path::new(&env::var("OUT_DIR")?).join(name), script.map_err(|error| format!("{name}: {error}"))?)?;
    }
    Ok(())
}

fn read(file: &str) -> std::io::Result<String> {
    let text = fs::read_to_string(Path::new(SOURCES).join(file))?;
    Ok(if file.ends_with(".css") { format!("const STYLES = `{}`;\n", compact_css(&text)) } else { text })
}

/// It does not parse, so it suits only our own sheet: each comment has a line to itself, and no string has a space.
fn compact_css(sheet: &str) -> String {
    let joined: String = sheet.lines().map(str::trim).filter(|line| !line.starts_with("/*")).collect();
    [(": ", ":"), (", ", ","), ("; ", ";"), (" {", "{"), ("{ ", "{"), (";}", "}")]
        .iter()
        .fold(joined, |sheet, (long, short)| sheet.replace(long, short))
}

fn minify(source: &str) -> Result<String, String> {
    let allocator = oxc_allocator::Allocator::default();
    let mut parsed = oxc_parser::Parser::new(&allocator, source, oxc_span::SourceType::script()).parse();
    if !parsed.diagnostics.is_empty() {
        return Err(format!("{:?}", parsed.diagnostics));
    }
    let compress = CompressOptions { target: oxc_compat::EngineTargets::from_target(SYNTAX)?, ..Default::default() };
    let options = MinifierOptions { compress: Some(compress), ..Default::default() };
    let minified = Minifier::new(options).minify(&allocator, &mut parsed.program);
    let printer = Codegen::new().with_options(CodegenOptions::minify()).with_scoping(minified.scoping);
    Ok(printer.with_private_member_mappings(minified.class_private_mappings).build(&parsed.program).code)
}
