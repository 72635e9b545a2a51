//! Reads the files and secrets that the YAML points to, and keeps a flat record of every setting,
//! from which a reload tells what changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::Encoding;
use serde_yaml::Value;
use sha2::{Digest, Sha256};

use super::roles::{Secrets, stand_in};
use super::shared::is_shared;
use super::values::{Secret, SecretRef};

#[derive(Clone, PartialEq, Eq)]
pub enum Setting {
    Shown(String),
    /// A digest of a secret or of a file's content.
    Hidden([u8; 32]),
}

pub type Settings = BTreeMap<String, Setting>;

pub struct Source {
    folder: PathBuf,
    pub readable: Secrets,
    pub settings: Settings,
    pub unused: Vec<String>,
    /// Every file that was read, and the key that named it.
    pub files: Vec<(String, PathBuf)>,
    /// The files read so far. One that is here already is not read from the disk.
    pub contents: Contents,
}

#[derive(Default)]
pub struct Contents {
    /// By path.
    pub local: BTreeMap<PathBuf, Vec<u8>>,
    /// As text, by the name of the setting.
    pub shared: BTreeMap<String, String>,
    /// The shared files came with a revision, whose paths mean nothing on this machine.
    pub is_from_revision: bool,
}

impl Source {
    pub fn new(file: &Path, yaml: &Value, readable: Secrets) -> Result<Source> {
        let folder = std::path::absolute(file)?.parent().map(Path::to_path_buf).unwrap_or_default();
        let mut source = Source {
            folder,
            readable,
            settings: Settings::new(),
            unused: Vec::new(),
            files: Vec::new(),
            contents: Contents::default(),
        };
        source.flatten("", yaml);
        Ok(source)
    }

    fn flatten(&mut self, key: &str, value: &Value) {
        let scalar = |value: &Value| value.as_str().map_or_else(|| as_json(value), str::to_owned);
        match value {
            Value::Mapping(map) => {
                // Catalogues are compared product by product.
                for (name, inner) in map.iter().filter(|(name, _)| *name != "products") {
                    self.flatten(format!("{key}.{}", scalar(name)).trim_start_matches('.'), inner);
                }
            }
            Value::Null => {}
            Value::Sequence(sales) if key == "sales" => {
                sales.iter().for_each(|sale| self.flatten(&format!("sales.{}", scalar(&sale["id"])), sale));
            }
            _ => drop(self.settings.insert(key.into(), Setting::Shown(scalar(value)))),
        }
    }

    pub fn path(&self, path: &Path) -> PathBuf {
        self.folder.join(path)
    }

    fn note_file(&mut self, key: &str, path: &Path) -> PathBuf {
        self.files.push((key.into(), self.path(path)));
        self.path(path)
    }

    /// Records `content` as the setting's value, in place of whatever the file says there.
    pub fn hide(&mut self, key: &str, content: &[u8]) {
        self.settings.retain(|other, _| !other.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')));
        let earlier = match self.settings.get(key) {
            Some(Setting::Hidden(digest)) => *digest,
            _ => [0; 32],
        };
        let digest = Sha256::new().chain_update(earlier).chain_update(content).finalize();
        self.settings.insert(key.into(), Setting::Hidden(digest.into()));
    }

    /// For a caller that records what the file means, so that saving it in another way is no change.
    pub fn read(&mut self, key: &str, path: &Path) -> Result<String> {
        self.read_as(key, path, None)
    }

    pub fn read_as(&mut self, key: &str, path: &Path, encoding: Option<&'static Encoding>) -> Result<String> {
        self.settings.remove(key);
        if self.contents.is_from_revision && is_shared(key) {
            return self
                .contents
                .shared
                .get(key)
                .cloned()
                .with_context(|| format!("{key}: the revision lacks this file"));
        }
        if !is_shared(key) {
            return self.local_text(key, path).context(key.to_owned());
        }
        let path = self.note_file(key, path);
        let text = read_bytes(&path).and_then(|bytes| decode(&bytes, &path, encoding)).context(key.to_owned())?;
        self.contents.shared.insert(key.into(), text.clone());
        Ok(text)
    }

    fn local_bytes(&mut self, key: &str, path: &Path) -> Result<Vec<u8>> {
        let path = self.note_file(key, path);
        let bytes = self.contents.local.get(&path).cloned().map_or_else(|| read_bytes(&path), Ok)?;
        self.contents.local.insert(path, bytes.clone());
        Ok(bytes)
    }

    fn local_text(&mut self, key: &str, path: &Path) -> Result<String> {
        decode(&self.local_bytes(key, path)?, &self.path(path), None)
    }

    pub fn bytes(&mut self, key: &str, path: &Path) -> Result<Vec<u8>> {
        let bytes = self.local_bytes(key, path).context(key.to_owned())?;
        self.hide(key, &bytes);
        Ok(bytes)
    }

    pub fn text(&mut self, key: &str, path: &Path) -> Result<String> {
        let text = self.read(key, path)?;
        self.hide(key, text.as_bytes());
        Ok(text)
    }

    pub fn secret(&mut self, key: &str, secret: &SecretRef, least_bytes: usize) -> Result<Secret> {
        let text = match secret {
            SecretRef::Inline(text) if names_a_variable(text.trim()) => {
                bail!("{key}: variables are not expanded in this file; write `{{env: NAME}}` to read one")
            }
            SecretRef::Inline(text) => text.clone(),
            _ if !self.readable.include(key) => {
                self.hide(key, b"");
                return Ok(stand_in(key));
            }
            SecretRef::File(path) => self.local_text(key, path).context(key.to_owned())?,
            SecretRef::Env(name) => {
                std::env::var(name).map_err(|_| anyhow!("{key}: the environment variable {name} is not set"))?
            }
        };
        let text = text.trim();
        ensure!(text.len() >= least_bytes, "{key}: must be at least {least_bytes} bytes long, not {}", text.len());
        self.hide(key, text.as_bytes());
        Ok(Secret(text.into()))
    }

    pub fn secrets(&mut self, key: &str, secrets: &[SecretRef], least_bytes: usize) -> Result<Vec<Secret>> {
        secrets.iter().map(|secret| self.secret(key, secret, least_bytes)).collect()
    }
}

/// `${NAME}` or `$NAME`, which as a secret would be easy to guess.
fn names_a_variable(text: &str) -> bool {
    let is_bare =
        |name: &str| name.contains('_') && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    text.strip_prefix('$').is_some_and(|rest| is_bare(rest) || (rest.starts_with('{') && rest.ends_with('}')))
}

fn as_json(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// UTF-8, or whatever a byte-order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    decode(&read_bytes(path)?, path, None)
}

/// A byte-order mark outranks `encoding`.
fn decode(bytes: &[u8], path: &Path, encoding: Option<&'static Encoding>) -> Result<String> {
    let file = path.display();
    ensure!(!bytes.starts_with(b"PK\x03\x04"), "{file} is a workbook or an archive, not text; export it as CSV");
    let (text, used, malformed) = encoding.unwrap_or(encoding_rs::UTF_8).decode(bytes);
    if malformed || text.contains('\0') {
        let is_table =
            path.extension().is_some_and(|end| ["csv", "tsv"].iter().any(|kind| end.eq_ignore_ascii_case(kind)));
        let or = if is_table {
            " or, for a sale's file, set the sale's `encoding`, such as gbk or windows-1252"
        } else {
            ""
        };
        bail!("{file} is not {} text; save it as UTF-8{or}", used.name());
    }
    // Most encodings can read any bytes, so a file saved again as UTF-8 would turn to nonsense unnoticed.
    let is_utf8 = used != encoding_rs::UTF_8 && !bytes.is_ascii() && std::str::from_utf8(bytes).is_ok();
    ensure!(!is_utf8, "{file} reads as UTF-8, but `encoding` says {}; save it as UTF-8 and remove that", used.name());
    Ok(text.into_owned())
}
