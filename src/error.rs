//! Errors that callers see.

/// Why [`CacheBuilder::build`](crate::CacheBuilder::build) refused a setting. The text never
/// holds a password or a token.
///
/// ```
/// use tower_tiered_cache::Cache;
///
/// let error = Cache::builder("shop").redis("localhost:6379").build().unwrap_err();
/// assert_eq!(error.setting(), "redis");
/// assert!(error.to_string().contains("redis://"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid cache setting `{setting}`: {problem}")]
pub struct BuildError {
    setting: &'static str,
    problem: String,
}

impl BuildError {
    pub(crate) fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    /// The name of the builder's argument or method that was given the bad value.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}
