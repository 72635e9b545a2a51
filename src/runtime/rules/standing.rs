//! Tells the status, the metrics and `/readyz` how this process's file stands to the rules that it runs.

use super::Rulebook;
use crate::config::Config;
use crate::config::sale::Proof;
use crate::config::shared::NO_CAPTCHA_SECRET;
use crate::health;

const FILE: &str = "file";
const CAPTCHA: &str = "captcha";

impl Rulebook {
    /// `running` is the configuration in force here.
    pub(super) async fn report(&mut self, running: &Config) {
        let current = self.file.rules.as_ref().ok().filter(|rules| rules.are_those_of(running));
        let (is_current, digest) = (current.is_some(), current.map(|rules| rules.digest.clone()));
        if let Some(digest) = digest.filter(|_| self.pending.is_none() && self.revision().is_some()) {
            self.refusal = None;
            self.accept(&digest).await;
        }
        match self.refusal {
            Some(_) => health::report(FILE, "its rules are refused; `dropgate status` has the cause"),
            None => health::clear(FILE),
        }
        self.fleet.set_notice(FILE, (self.is_ahead || !is_current).then(|| self.describe_drift(running)));

        let lacking = running.real_sales().filter(|_| self.services.serves_buyers()).find(|sale| {
            let proof = sale.challenge.as_ref().map(|challenge| &challenge.proof);
            matches!(proof, Some(Proof::Captcha(captcha)) if captcha.secret.reveal() == NO_CAPTCHA_SECRET)
        });
        let notice = lacking.map(|sale| {
            format!("nobody passes the captcha of `{}` there until its file has that captcha's secret", sale.id)
        });
        self.fleet.set_notice(CAPTCHA, notice);
        self.fleet.set_rules(self.revision().map(|revision| revision.number), is_current && !self.is_ahead);
    }

    fn describe_drift(&self, running: &Config) -> String {
        let number = self.revision().map_or(0, |revision| revision.number);
        match (&self.refusal, &self.file.rules) {
            _ if self.is_ahead => "its rules apply only to itself, until the stores answer".into(),
            (Some(why), _) => format!("its file is refused, so it runs revision {number} and is not ready: {why}"),
            (_, Err(why)) => format!("its file cannot be used, and would end a restart: {why}"),
            _ if self.pending.is_some() => "its file will be judged when the stores answer".into(),
            (_, Ok(rules)) if rules.follows_fleet => format!(
                "its file has no `sales`, so it follows revision {number} and ignores its own shared settings. \
                 Remove those, or add `sales` and use `dropgate reload --force`"
            ),
            _ if self.previous() == Some(&running.digest) => {
                "its file has changed, and is not in force until `dropgate reload`".into()
            }
            _ => format!(
                "its file differs from revision {number}, which it runs{}. To clear this, edit the file to match; \
                 `dropgate history` lists the changes",
                if running.is_sole { " until a restart" } else { "" }
            ),
        }
    }
}
