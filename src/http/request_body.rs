//! Whether a layer reads request bodies. It is in the layer's type, because only some body types
//! can be made again once they have been read.

use bytes::Bytes;

/// Marks a [`CacheLayer`](crate::CacheLayer) that never reads a request's body, and so takes any
/// body type.
#[derive(Clone, Copy, Debug)]
pub struct UnreadBodies(());

/// Marks a [`CacheLayer`](crate::CacheLayer) that [caches by body](crate::CacheLayer::cache_by_body).
/// The request's body type must be `From<Bytes>`, as axum's is.
#[derive(Clone, Copy, Debug)]
pub struct KeyedBodies(());

/// Makes a body again. Not exported, so that only the two markers have it.
pub trait Rebuild<B> {
    /// `None` for a layer that reads no bodies.
    const REBUILD: Option<fn(Bytes) -> B>;
}

impl<B> Rebuild<B> for UnreadBodies {
    const REBUILD: Option<fn(Bytes) -> B> = None;
}

impl<B: From<Bytes>> Rebuild<B> for KeyedBodies {
    const REBUILD: Option<fn(Bytes) -> B> = Some(B::from);
}
