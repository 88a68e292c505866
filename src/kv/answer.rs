//! The two shapes of a fetch's result.

use std::sync::Arc;

use super::Cacheable;

/// What a fetch returns: a value, or a value that may be absent.
pub trait Answer: Sized + Send + Sync + 'static {
    /// The type that is cached.
    type Value: Cacheable;
    /// What the loader returns.
    type Loaded: Send + 'static;

    #[doc(hidden)]
    fn from_loader(loaded: Self::Loaded) -> Self;
    #[doc(hidden)]
    fn from_cache(cached: Option<Arc<Self::Value>>) -> Option<Self>;
    #[doc(hidden)]
    fn value(&self) -> Option<&Arc<Self::Value>>;
}

impl<T: Cacheable> Answer for Arc<T> {
    type Value = T;
    type Loaded = T;

    fn from_loader(loaded: T) -> Self {
        Self::new(loaded)
    }

    fn from_cache(cached: Option<Self>) -> Option<Self> {
        cached
    }

    fn value(&self) -> Option<&Self> {
        Some(self)
    }
}

impl<T: Cacheable> Answer for Option<Arc<T>> {
    type Value = T;
    type Loaded = Option<T>;

    fn from_loader(loaded: Option<T>) -> Self {
        loaded.map(Arc::new)
    }

    fn from_cache(cached: Self) -> Option<Self> {
        Some(cached)
    }

    fn value(&self) -> Option<&Arc<T>> {
        self.as_ref()
    }
}
