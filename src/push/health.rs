//! How a background task tells its handle whether it is working.

use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::PushError;

/// `None` while the task is on its way and nothing has gone wrong.
type Verdict = Option<Result<(), PushError>>;

/// The task's end.
pub(super) struct Health {
    verdict: watch::Sender<Verdict>,
    pub(super) stop: CancellationToken,
}

/// The handle's end. Dropping it tells the task to stop.
#[derive(Debug)]
pub(super) struct Monitor {
    verdict: watch::Receiver<Verdict>,
    stop: DropGuard,
}

pub(super) fn channel() -> (Health, Monitor) {
    let ((sender, verdict), stop) = (watch::channel(None), CancellationToken::new());
    (Health { verdict: sender, stop: stop.clone() }, Monitor { verdict, stop: stop.drop_guard() })
}

impl Health {
    pub(super) fn working(&self) {
        self.set(Some(Ok(())));
    }

    /// Logs `error`, unless it is the same as last time.
    pub(super) fn failing(&self, what: &str, error: PushError) {
        if self.set(Some(Err(error.clone()))) {
            tracing::warn!(%error, "{what}; trying again");
        }
    }

    /// Takes back an error, without saying that the task has caught up.
    pub(super) fn recovered(&self) {
        self.verdict.send_if_modified(|verdict| verdict.take_if(|verdict| verdict.is_err()).is_some());
    }

    pub(super) fn set(&self, verdict: Verdict) -> bool {
        self.verdict.send_if_modified(|current| std::mem::replace(current, verdict) != *current)
    }
}

impl Monitor {
    pub(super) async fn ready(&self) -> Result<(), PushError> {
        let mut verdict = self.verdict.clone();
        let verdict = verdict.wait_for(Option::is_some).await;
        verdict.ok().and_then(|verdict| verdict.clone()).unwrap_or(Err(PushError::Stopped))
    }

    /// Tells the task to stop, and waits until it has.
    pub(super) async fn shutdown(mut self) {
        drop(self.stop);
        while self.verdict.changed().await.is_ok() {}
    }
}
