//! Batching without a timer: while one batch is being worked on, the next one gathers.

use tokio::sync::{mpsc, oneshot};

use crate::domain::store_error::{StoreError, StoreResult};
use crate::tasks::catch_panic;

/// Callers that may wait for one batcher. Further ones fail at once, as overload.
const MOST_WAITING: usize = 1 << 16;

pub struct Batcher<Ask, Answer> {
    queue: mpsc::Sender<(Ask, oneshot::Sender<StoreResult<Answer>>)>,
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
        let (queue, mut waiting) = mpsc::channel::<(Ask, oneshot::Sender<StoreResult<Answer>>)>(MOST_WAITING);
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
                            // A failure is ignored: a caller that gave up has already told its client to ask again.
                            let _ = caller.send(Ok(answer));
                        }
                    }
                    Err(error) => {
                        let error = logged(&error, callers.len());
                        callers.into_iter().for_each(|caller| _ = caller.send(Err(error.clone())));
                    }
                }
            }
        });
        Batcher { queue }
    }

    /// Submits an ask without waiting for its answer. Under overload it is dropped.
    pub fn tell(&self, ask: Ask) {
        let (caller, answer) = oneshot::channel();
        if self.queue.try_send((ask, caller)).is_ok() {
            // A task waits for the answer, because the batcher skips an ask that nobody waits for.
            tokio::spawn(answer);
        }
    }

    pub async fn ask(&self, ask: Ask) -> StoreResult<Answer> {
        let (caller, answer) = oneshot::channel();
        self.queue.try_send((ask, caller)).map_err(|_| StoreError::Overloaded)?;
        answer.await.unwrap_or_else(|_| Err(StoreError::Failed("the batch ended without an answer".into())))
    }
}

fn logged(error: &anyhow::Error, size: usize) -> StoreError {
    tracing::warn!("a batch of {size} failed: {error:#}");
    StoreError::of(error)
}

/// Works on the asks of each key together, all keys at once, and returns the answers in the asks' order.
/// A key that fails gives its error to each of its asks. One that gets no answers has a closed shelf.
pub async fn in_groups<Ask, Answer, Key, Done>(
    asks: Vec<Ask>,
    key: impl Fn(&Ask) -> Key,
    work: impl Fn(Vec<Ask>) -> Done,
) -> anyhow::Result<Vec<StoreResult<Answer>>>
where
    Key: std::hash::Hash + Eq,
    Done: Future<Output = anyhow::Result<Vec<Answer>>>,
{
    let mut answers: Vec<Option<StoreResult<Answer>>> = asks.iter().map(|_| None).collect();
    let mut groups: foldhash::HashMap<Key, (Vec<usize>, Vec<Ask>)> = Default::default();
    for (at, ask) in asks.into_iter().enumerate() {
        let (places, members) = groups.entry(key(&ask)).or_default();
        places.push(at);
        members.push(ask);
    }
    let (places, calls): (Vec<_>, Vec<_>) =
        groups.into_values().map(|(places, members)| (places, work(members))).unzip();
    for (places, result) in places.into_iter().zip(futures_util::future::join_all(calls).await) {
        match result.map_err(|error| logged(&error, places.len())) {
            Ok(group) => places.into_iter().zip(group).for_each(|(at, answer)| answers[at] = Some(Ok(answer))),
            Err(error) => places.into_iter().for_each(|at| answers[at] = Some(Err(error.clone()))),
        }
    }
    Ok(answers.into_iter().map(|answer| answer.unwrap_or(Err(StoreError::ShelfClosed))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_caller_learns_why_its_batch_failed() {
        let batcher: Batcher<StoreError, ()> =
            Batcher::on(
                (),
                1,
                |(), mut asks| async move { Err(anyhow::Error::from(asks.remove(0)).context("ledger")) },
            );
        for error in [StoreError::Timeout, StoreError::Outage("down".into()), StoreError::Corrupt("page 7".into())] {
            assert_eq!(batcher.ask(error.clone()).await, Err(error));
        }
        let flood = (0..=MOST_WAITING).map(|_| batcher.ask(StoreError::Timeout));
        let flood = tokio::task::unconstrained(futures_util::future::join_all(flood)).await;
        assert_eq!(flood[MOST_WAITING], Err(StoreError::Overloaded));
    }

    #[tokio::test]
    async fn a_panic_fails_one_batch_and_is_reported() {
        let batcher = Batcher::on((), 1, |(), asks: Vec<u32>| {
            assert_ne!(asks, [1], "before the future");
            async move {
                assert_ne!(asks, [2], "inside the future");
                Ok(asks)
            }
        });
        assert_eq!(
            [batcher.ask(1).await, batcher.ask(2).await, batcher.ask(3).await].map(Result::ok),
            [None, None, Some(3)]
        );
        assert!(crate::health::problems().contains(&"answering a batch: the task panicked".into()));
    }
}
