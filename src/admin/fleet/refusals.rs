//! Finds a user's last refusal, whichever gateway gave it. The question and the answers travel in the processes' postings.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::board::Posting;
use super::{Fleet, State};
use crate::clock;
use crate::edge::Gateway;
use crate::gate::last_refusals::LastRefusal;

const MOST_QUESTIONS: usize = 64;
const POLL: Duration = Duration::from_millis(200);
/// A process hears a question at one posting, and answers at once.
const TIMEOUT: Duration = Duration::from_secs(3);

/// By a question's random number, the hash of the user whom it is about.
pub type Questions = BTreeMap<u32, u64>;
pub type Answers = BTreeMap<u32, Option<LastRefusal>>;

struct Question<'a>(&'a Fleet, u32);

impl Drop for Question<'_> {
    fn drop(&mut self) {
        self.0.state.lock().questions.remove(&self.1);
    }
}

impl Fleet {
    /// Also returns whether every process has answered.
    pub async fn last_refusal(&self, gateway: &Gateway, user: u64) -> (Option<LastRefusal>, bool) {
        let own = gateway.service.gate.last_refusals.of(user, clock::wall());
        let (question, deadline) = (Question(self, fastrand::u32(..)), Instant::now() + TIMEOUT);
        {
            let questions = &mut self.state.lock().questions;
            if questions.len() >= MOST_QUESTIONS {
                return (own, false);
            }
            questions.insert(question.1, user);
        }
        loop {
            let overview = self.exchange(gateway).await;
            let answers: Vec<_> = overview.others().map(|other| other.answers.get(&question.1).copied()).collect();
            let is_complete = answers.iter().all(Option::is_some);
            if is_complete || Instant::now() >= deadline {
                let latest = answers.into_iter().flatten().flatten().chain(own).max_by_key(|refusal| refusal.at);
                return (latest, is_complete && overview.has_heard_all());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl State {
    fn open_questions(&self) -> impl Iterator<Item = (&u32, &u64)> {
        self.others.iter().flat_map(|(_, other)| &other.questions)
    }

    pub(super) fn answers(&self, gateway: &Gateway) -> Answers {
        let refusals = &gateway.service.gate.last_refusals;
        self.open_questions().map(|(number, user)| (*number, refusals.of(*user, clock::wall()))).collect()
    }

    pub(super) fn owes_answer(&self, posted: &Posting) -> bool {
        self.open_questions().any(|(number, _)| !posted.answers.contains_key(number))
    }
}
