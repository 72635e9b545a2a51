//! The line in which a thread's TLS handshakes wait, so that its open connections go first.

use std::time::Duration;

use tokio::sync::SemaphorePermit;

use crate::semaphore::Semaphore;

/// After this many handshakes, the thread looks at its sockets again.
const AT_ONCE: usize = 4;
const MOST_WAITING: usize = 4096;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub struct Turns {
    free: tokio::sync::Semaphore,
    waiting: Semaphore,
}

impl Turns {
    pub fn new() -> Turns {
        Turns { free: tokio::sync::Semaphore::new(AT_ONCE), waiting: Semaphore::default() }
    }

    /// `None` if the line is full, or the turn has not come in time.
    pub async fn wait(&self) -> Option<SemaphorePermit<'_>> {
        let _waiting = self.waiting.try_acquire(MOST_WAITING)?;
        tokio::time::timeout(LONGEST_WAIT, self.free.acquire()).await.ok()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn full_line_refuses_at_once_and_a_long_wait_ends_in_a_refusal() {
        let turns = Turns::new();
        let mut running = join_all((0..AT_ONCE).map(|_| turns.wait())).await;
        let mut waiting: Vec<_> = (0..MOST_WAITING).map(|_| Box::pin(turns.wait())).collect();
        assert!(waiting.iter_mut().all(|one| one.now_or_never().is_none()));
        assert!(matches!(turns.wait().now_or_never(), Some(None)));

        running.pop();
        let served: Vec<_> = join_all(waiting).await;
        assert!(served[0].is_some() && served[1..].iter().all(Option::is_none));
        drop(served);
        assert!(turns.wait().await.is_some());
    }
}
