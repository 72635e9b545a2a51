//! The shared part of a file, as it is offered to the fleet.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_yaml::Value;

use super::shared::{self, LocalPart, SharedPart};
use super::source::{Settings, Source};
use super::{Config, Local, Secrets, file, yaml};

/// The least that makes rules a whole configuration. None of these secrets is read.
const LOCAL_STAND_INS: &str = "{secret: {env: S}, admin: {token: {env: S}}, auth: {secret: {env: S}}}";

#[derive(Clone)]
pub struct FileRules {
    /// As a revision stores it.
    pub body: Arc<str>,
    pub digest: String,
    /// The file has no `sales`, and is not that of a sole process. It is published only as the first revision.
    pub follows_fleet: bool,
    /// The catalogues, lists and page that the rules name.
    pub files: Vec<PathBuf>,
    settings: Settings,
}

impl FileRules {
    pub(super) fn new(config: &Config, shared: &SharedPart, source: &Source) -> Result<FileRules> {
        let files = source.files.iter().filter(|(key, _)| shared::is_shared(key));
        let settings = config.settings.iter().filter(|(key, _)| shared::is_shared(key));
        Ok(FileRules {
            body: shared.to_body()?.into(),
            digest: config.digest.clone(),
            follows_fleet: !shared.has_sales() && !config.is_sole,
            files: files.map(|(_, path)| path.clone()).collect(),
            settings: settings.map(|(key, setting)| (key.clone(), setting.clone())).collect(),
        })
    }

    /// Whether a process with this configuration does all that the file says.
    pub fn are_those_of(&self, running: &Config) -> bool {
        match self.follows_fleet {
            true => self.settings.iter().all(|(key, setting)| running.settings.get(key) == Some(setting)),
            false => self.digest == running.digest,
        }
    }
}

impl Config {
    /// Reads only a file's shared settings, and what they name. It may have local ones, and need not.
    pub fn load_rules(path: &Path) -> Result<(Config, FileRules)> {
        let load = || {
            let written = yaml::read(path)?.complete()?;
            // A misspelt key would otherwise pass for a local one.
            yaml::typed::<file::File>(written.clone())?;
            let (_, mut shared) = shared::split(written);
            ensure!(shared.has_sales(), "sales: required in a fleet's rules; write `sales: []` if there are none");
            let (part, _) = shared::split(serde_yaml::from_str::<Value>(LOCAL_STAND_INS)?);
            let yaml = part.join(&shared)?;
            let mut source = Source::new(path, &yaml, Secrets::None)?;
            let config = Config::build(path, yaml, &mut source, |files| Local::new(part, files, Secrets::None))?;
            shared.files = std::mem::take(&mut source.contents.shared);
            let rules = FileRules::new(&config, &shared, &source)?;
            anyhow::Ok((config, rules))
        };
        load().with_context(|| path.display().to_string())
    }

    /// Whether the file has nothing but shared settings.
    pub fn is_rules_file(path: &Path) -> bool {
        yaml::read(path).is_ok_and(|document| LocalPart::is_empty(&shared::split(document.settings).0))
    }
}
