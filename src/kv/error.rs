//! Why a call on typed values failed.

use std::fmt::Display;

use crate::store::StoreError;

/// A failed call on typed values. Unless it is [`ErrorKind::Unavailable`], the call changed nothing.
///
/// ```
/// use tower_tiered_cache::{Cache, ErrorKind};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cache = Cache::builder("shop").build()?;
/// cache.set("greeting", "hello").await?;
/// assert_eq!(cache.incr("greeting", 1).await.unwrap_err().kind(), ErrorKind::WrongType);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// L2 did not answer, or is full. A write was applied once or not at all.
    Unavailable,
    /// The stored value does not decode as the type asked for, or a counter is not a whole number.
    WrongType,
    /// A counter would leave the range of `i64`.
    Overflow,
    /// A key, a value or a list of tags is over its limit.
    TooLarge,
    /// The codec cannot encode the value, or a lifetime is zero.
    Invalid,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(super) fn at_most(limit: usize, size: usize, what: &str) -> Result<(), Self> {
        if size <= limit {
            return Ok(());
        }
        Err(Self::new(ErrorKind::TooLarge, format_args!("{size} {what} is over the limit of {limit}")))
    }

    pub(super) fn unavailable(cause: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, format_args!("the cache is unavailable: {cause}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        Self::unavailable(cause)
    }
}
