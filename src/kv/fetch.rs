//! The options of `fetch`, and its answer from L1. `job` does the rest.

use std::borrow::Cow;
use std::fmt;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use serde::Serialize;
use smallvec::SmallVec;

use super::answer::Answer;
use super::job::{Fetching, Job, Plan};
use super::scope::{Name, Scope};
use super::{Codec, Json, ReadMethod};
use crate::engine;
use crate::life::Stale;
use crate::tag::Tag;

/// Where a fetched value came from. See [`Fetch::with_source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Source {
    /// This node's memory.
    L1,
    /// The shared tier, which includes waiting for another node's load.
    L2,
    /// This call's own loader.
    Loader,
    /// Another call's load in this process.
    Collapsed,
    /// Either tier, past its lifetime.
    Stale,
}

impl Source {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::L1 => "L1",
            Self::L2 => "L2",
            Self::Loader => "loader",
            Self::Collapsed => "collapsed",
            Self::Stale => "stale",
        }
    }
}

impl From<engine::Source> for Source {
    fn from(source: engine::Source) -> Self {
        match source {
            engine::Source::L1 => Self::L1,
            engine::Source::L2 => Self::L2,
            engine::Source::Collapsed => Self::Collapsed,
        }
    }
}

/// Runs a job whose loader is known to borrow nothing.
type Detach<A, E, F, C> = fn(Arc<Job<A, C>>, F, bool) -> Fetching<'static, A, E>;

/// A read-through that is waiting for its options. Await it for an `A`, which is an `Arc<T>` or an
/// `Option<Arc<T>>`, or for the loader's error `E`.
///
/// ```
/// use std::time::Duration;
/// use tower_tiered_cache::{Cache, Source};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cache = Cache::builder("shop").build()?;
/// let text = String::from("1250");
/// let (price, source) = cache
///     .fetch("price:7", || async { text.parse::<u32>() })
///     .ttl(Duration::from_secs(300))
///     .tags(["prices"])
///     .with_source()
///     .await?;
/// assert_eq!((*price, source), (1250, Source::Loader));
/// # Ok(()) }
/// ```
#[must_use = "nothing is fetched until this is awaited"]
pub struct Fetch<'a, A: Answer, E, F, C = Json> {
    scope: Scope<'a, C>,
    name: Name,
    loader: F,
    detach: Option<Detach<A, E, F, C>>,
    plan: Plan<A::Value>,
    /// Hashed only on a miss.
    tags: SmallVec<[Cow<'a, str>; 2]>,
    refresh: bool,
}

impl<'a, C: Codec> Scope<'a, C> {
    #[inline]
    pub(super) fn fetch<A: Answer, E, F>(self, name: Name, loader: F) -> Fetch<'a, A, E, F, C> {
        let plan = Plan::new(self.cache.shared().ttl);
        Fetch { scope: self, name, loader, detach: None, plan, tags: SmallVec::new(), refresh: false }
    }
}

impl<'a, A, E, F, L, C> Fetch<'a, A, E, F, C>
where
    A: Answer,
    E: Send + 'a,
    F: FnOnce() -> L + Send + 'a,
    L: Future<Output = Result<A::Loaded, E>> + Send + 'a,
    C: Codec,
{
    /// The lifetime of what is loaded. By default it is the cache's
    /// [`ttl`](crate::CacheBuilder::ttl). With zero, nothing is stored.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.plan.ttl = ttl;
        self
    }

    /// Chooses the lifetime from what was loaded.
    pub fn ttl_from(mut self, choose: impl Fn(&A::Value) -> Duration + Send + Sync + 'static) -> Self {
        self.plan.ttl_from = Some(Box::new(choose));
        self
    }

    /// The lifetime of an absence. By default it is five seconds, or [`ttl`](Self::ttl) if shorter.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.plan.absent_ttl = Some(ttl);
        self
    }

    /// Adds tags, by which the entry can be invalidated.
    pub fn tags(mut self, tags: impl IntoIterator<Item: Into<Cow<'a, str>>>) -> Self {
        self.tags.extend(tags.into_iter().map(Into::into));
        self
    }

    /// Adds tags that depend on what was loaded.
    pub fn tags_from<I>(mut self, choose: impl Fn(&A::Value) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let hash = |tag: I::Item| Tag::named(tag.as_ref().as_bytes());
        self.plan.tags_from = Some(Box::new(move |value| choose(value).into_iter().map(hash).collect()));
        self
    }

    /// If `refresh` is true, drops what is cached, on every node, and loads it again.
    pub fn refresh(mut self, refresh: bool) -> Self {
        self.refresh = refresh;
        self
    }

    /// For `window` after expiry, gives the old value when the loader fails. Unlike
    /// [`stale`](Self::stale), this works with a loader that borrows.
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.plan.stale = self.plan.stale.if_error(window);
        self
    }

    /// What may happen around the end of the lifetime. The loader may then run after this call has
    /// returned, so it cannot borrow.
    pub fn stale(mut self, stale: Stale) -> Self
    where
        F: 'static,
        L: 'static,
        E: 'static,
    {
        self.plan.stale = stale;
        self.detach =
            Some(|job, loader, refresh| Box::pin(job.fetch_detached(Box::pin(async move { loader().await }), refresh)));
        self
    }

    /// Fetches, and tells where the value came from.
    pub async fn with_source(mut self) -> Result<(A, Source), E> {
        match self.peek() {
            Some(answer) => Ok((answer, Source::L1)),
            None => self.miss().await,
        }
    }

    #[inline]
    fn peek(&mut self) -> Option<A> {
        if self.refresh {
            return None;
        }
        self.scope.peek(&mut self.name, ReadMethod::Fetch, |item| A::from_cache(item.ready()?))
    }

    fn miss(self) -> Fetching<'a, A, E> {
        let Self { scope, name, loader, detach, mut plan, tags, refresh } = self;
        plan.tags.extend(tags.iter().map(|tag| Tag::named(tag.as_bytes())));
        match (Job::new(&scope, name, Arc::new(plan)).map(Arc::new), detach) {
            (Ok(job), Some(detach)) => detach(job, loader, refresh),
            (Ok(job), None) => Box::pin(job.fetch(Box::pin(async move { loader().await }), refresh)),
            (Err(cause), _) => {
                tracing::warn!(%cause, "a value is loaded without the cache");
                Box::pin(async move { Ok((A::from_loader(loader().await?), Source::Loader)) })
            }
        }
    }
}

impl<'a, A, E, F, L, C> IntoFuture for Fetch<'a, A, E, F, C>
where
    A: Answer,
    E: Send + 'a,
    F: FnOnce() -> L + Send + 'a,
    L: Future<Output = Result<A::Loaded, E>> + Send + 'a,
    C: Codec,
{
    type Output = Result<A, E>;
    type IntoFuture = Either<Ready<Self::Output>, BoxFuture<'a, Self::Output>>;

    #[inline]
    fn into_future(mut self) -> Self::IntoFuture {
        match self.peek() {
            Some(answer) => Either::Left(ready(Ok(answer))),
            None => Either::Right(Box::pin(self.miss().map(|result| result.map(|(answer, _)| answer)))),
        }
    }
}

impl<A: Answer, E, F, C> fmt::Debug for Fetch<'_, A, E, F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetch").field("ttl", &self.plan.ttl).field("tags", &self.tags).finish_non_exhaustive()
    }
}
