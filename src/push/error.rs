//! The error of feeds and jobs.

use crate::store::StoreError;

/// Why a job was not queued, or why a feed or a worker is not ready. The text never holds a
/// password.
///
/// ```
/// use tower_tiered_cache::Cache;
/// use tower_tiered_cache::push::{Jobs, PushError};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let jobs = Jobs::with_capacity(&Cache::builder("shop").build()?, 1);
/// jobs.push("resize", &7).await?;
/// assert_eq!(jobs.push("resize", &8).await, Err(PushError::Full));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The queue has no room. The job was not queued.
    #[error("the job queue is full")]
    Full,
    /// The job or the change is malformed or over a limit.
    #[error("{0}")]
    Invalid(String),
    /// The broker or L2 did not answer. A job may have been queued all the same.
    #[error("{0}")]
    Unreachable(String),
    /// The broker or L2 said no: a refused login, a missing topic, a full memory.
    #[error("{0}")]
    Refused(String),
    /// The feed or the worker has ended.
    #[error("the feed or the worker has stopped")]
    Stopped,
}

impl PushError {
    pub(super) fn from_l2(error: StoreError) -> Self {
        match error {
            StoreError::Unreachable(_) | StoreError::Partial(_) => Self::l2_is_down(),
            StoreError::Refused(cause) => Self::Refused(format!("L2 refused a write: {cause}")),
        }
    }

    pub(super) fn l2_is_down() -> Self {
        Self::Unreachable("L2 is not answering".into())
    }
}
