//! Batching without a timer: while one batch is being worked on, the next one gathers.

use tokio::sync::{mpsc, oneshot};

use crate::tasks::catch_panic;

/// Callers that may wait for one batcher. Further ones get no answer at once.
const MOST_WAITING: usize = 1 << 16;

pub struct Batcher<Ask, Answer> {
    queue: mpsc::Sender<(Ask, oneshot::Sender<Answer>)>,
}

impl<Ask: Send + 'static, Answer: Send + 'static> Batcher<Ask, Answer> {
    /// Runs `work` on the current runtime. It answers each ask, in order, or fails them all.
    /// A panic fails only its own batch.
    pub fn on<With, Work, Done>(with: With, most_per_batch: usize, mut work: Work) -> Self
    where
        With: Clone + Send + 'static,
        Work: Fn(With, Vec<Ask>) -> Done + Send + 'static,
        Done: Future<Output = anyhow::Result<Vec<Answer>>> + Send,
    {
        let (queue, mut waiting) = mpsc::channel::<(Ask, oneshot::Sender<Answer>)>(MOST_WAITING);
        tokio::spawn(async move {
            let mut gathered = Vec::new();
            while waiting.recv_many(&mut gathered, most_per_batch).await > 0 {
                let (asks, callers): (Vec<_>, Vec<_>) =
                    gathered.drain(..).filter(|(_, caller)| !caller.is_closed()).unzip();
                if asks.is_empty() {
                    continue;
                }
                // Borrowed mutably, so that `Work` need not be `Sync`.
                let (work, with) = (&mut work, with.clone());
                let batch = async move { work(with, asks).await };
                let Some(result) = catch_panic("answering a batch", batch).await else { continue };
                match result {
                    Ok(answers) => {
                        for (caller, answer) in callers.into_iter().zip(answers) {
                            // A caller that gave up has told its client to ask again.
                            let _ = caller.send(answer);
                        }
                    }
                    Err(error) => tracing::warn!("a batch of {} failed: {error:#}", callers.len()),
                }
            }
        });
        Batcher { queue }
    }

    /// `None` means that the outcome is unknown.
    pub async fn ask(&self, ask: Ask) -> Option<Answer> {
        let (caller, answer) = oneshot::channel();
        self.queue.try_send((ask, caller)).ok()?;
        answer.await.ok()
    }
}

/// Works on the asks of each key together, all keys at once, and returns the answers in the asks' order.
/// The asks of a key that fails, or gets too few answers, are left without one.
pub async fn in_groups<Ask, Answer, Key, Done>(
    asks: Vec<Ask>,
    key: impl Fn(&Ask) -> Key,
    work: impl Fn(Vec<Ask>) -> Done,
) -> anyhow::Result<Vec<Option<Answer>>>
where
    Key: std::hash::Hash + Eq,
    Done: Future<Output = anyhow::Result<Vec<Answer>>>,
{
    let mut answers: Vec<Option<Answer>> = asks.iter().map(|_| None).collect();
    let mut groups: foldhash::HashMap<Key, (Vec<usize>, Vec<Ask>)> = Default::default();
    for (at, ask) in asks.into_iter().enumerate() {
        let (places, members) = groups.entry(key(&ask)).or_default();
        places.push(at);
        members.push(ask);
    }
    let (places, calls): (Vec<_>, Vec<_>) =
        groups.into_values().map(|(places, members)| (places, work(members))).unzip();
    for (places, result) in places.into_iter().zip(futures_util::future::join_all(calls).await) {
        let group = result.inspect_err(|error| tracing::warn!("a batch of {} failed: {error:#}", places.len()));
        places.into_iter().zip(group.unwrap_or_default()).for_each(|(at, answer)| answers[at] = Some(answer));
    }
    Ok(answers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_fails_one_batch_and_is_reported() {
        let batcher = Batcher::on((), 1, |(), asks: Vec<u32>| {
            assert_ne!(asks, [1], "before the future");
            async move {
                assert_ne!(asks, [2], "inside the future");
                Ok(asks)
            }
        });
        assert_eq!([batcher.ask(1).await, batcher.ask(2).await, batcher.ask(3).await], [None, None, Some(3)]);
        assert!(crate::health::problems().contains(&"answering a batch: the task panicked".into()));
    }
}
