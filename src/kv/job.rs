//! A fetch that L1 could not answer at once: its way through the engine, and its load.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::answer::Answer;
use super::item::{self, Content, Encoded, Item};
use super::scope::{Name, Scope, Spot};
use super::{Codec, Error, ReadMethod, Source, write};
use crate::counters::Count;
use crate::engine::{Engine, Entry, Fill, Found, Freshness, Hit, Load, Role};
use crate::life::Stale;
use crate::tag::Tag;

const ABSENT_TTL: Duration = Duration::from_secs(5);
/// After this many entries that it cannot use, a fetch loads without waiting for others.
const MAX_UNUSABLE: usize = 3;

/// A call of the loader, which begins when this is first polled.
pub(super) type Loading<'a, A, E> = BoxFuture<'a, Result<<A as Answer>::Loaded, E>>;

pub(super) type Fetching<'a, A, E> = BoxFuture<'a, Result<(A, Source), E>>;

type Choice<T, R> = Option<Box<dyn Fn(&T) -> R + Send + Sync>>;

/// How to store what is loaded.
pub(super) struct Plan<T> {
    pub(super) ttl: Duration,
    pub(super) ttl_from: Choice<T, Duration>,
    pub(super) absent_ttl: Option<Duration>,
    pub(super) tags: Vec<Tag>,
    pub(super) tags_from: Choice<T, Vec<Tag>>,
    pub(super) stale: Stale,
}

impl<T> Plan<T> {
    #[inline]
    pub(super) fn new(ttl: Duration) -> Self {
        Self { ttl, ttl_from: None, absent_ttl: None, tags: Vec::new(), tags_from: None, stale: Stale::new() }
    }
}

pub(super) enum Turn<A> {
    Answered(A, Source),
    Load(Box<Load>),
}

pub(super) struct Job<A: Answer, C> {
    pub(super) spot: Arc<Spot>,
    codec: C,
    plan: Arc<Plan<A::Value>>,
}

/// Counts a call of a loader.
pub(super) async fn call<T, E>(engine: &Engine, loading: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    engine.counters.count(Count::OriginCall);
    let span = tracing::debug_span!("cache.load", cache = engine.name);
    loading.instrument(span).await.inspect_err(|_| engine.counters.count(Count::OriginError))
}

impl<A: Answer, C: Codec> Job<A, C> {
    pub(super) fn new(scope: &Scope<'_, C>, name: Name, plan: Arc<Plan<A::Value>>) -> Result<Self, Error> {
        let spot = Arc::new(scope.spot_for::<A::Value>(name, ReadMethod::Fetch)?);
        Ok(Self { spot, codec: scope.codec.clone(), plan })
    }

    /// For a loader that has to finish within the call.
    pub(super) async fn fetch<E>(self: Arc<Self>, loading: Loading<'_, A, E>, refresh: bool) -> Result<(A, Source), E> {
        let fetched = match self.read(refresh).await {
            Found::Load(load) => self.load(load, loading, None).await,
            Found::Hit(hit) => match self.fresh(&hit) {
                Some(answer) => Ok((answer, hit.source.into())),
                None => self.clone().renew(hit.entry, loading).await,
            },
        };
        self.counted(fetched)
    }

    /// For a loader that may run in the background.
    pub(super) async fn fetch_detached<E: Send + 'static>(
        self: Arc<Self>,
        loading: Loading<'static, A, E>,
        refresh: bool,
    ) -> Result<(A, Source), E> {
        let engine = &self.spot.engine;
        let hit = match self.read(refresh).await {
            Found::Load(load) => return self.counted(self.load(load, loading, None).await),
            Found::Hit(hit) => hit,
        };
        let is_fresh = hit.freshness != Freshness::Stale;
        if (is_fresh || hit.entry.life.serves_while_revalidating(hit.entry.age(engine.clock.now())))
            && let Some(answer) = self.answer(&hit.entry)
        {
            if hit.freshness != Freshness::Fresh {
                engine.refresh_in_background(&self.spot.name.key, self.clone().refresh(hit.entry, loading));
            }
            return self.counted(Ok((answer, if is_fresh { hit.source.into() } else { Source::Stale })));
        }
        let mut renewal = Box::pin(self.clone().renew(hit.entry.clone(), loading));
        if let Some(patience) = self.plan.stale.soft_timeout {
            if let Ok(fetched) = tokio::time::timeout(patience, &mut renewal).await {
                return self.counted(fetched);
            }
            if let Some(stale) = self.in_place_of_error(Some(&hit.entry)) {
                engine.refresh_in_background(&self.spot.name.key, async move { drop(renewal.await) });
                return self.counted(Ok(stale));
            }
        }
        self.counted(renewal.await)
    }

    async fn read(&self, refresh: bool) -> Found<Item> {
        let engine = &self.spot.engine;
        if refresh && self.spot.home.editable {
            // If this fails, the entry is invalidated instead.
            let _ = write::delete(engine, vec![self.spot.clone()]).await;
        } else if refresh {
            engine.invalidate(&[self.spot.name.tag()]).await;
        }
        engine.read(&self.spot.query()).await
    }

    fn counted<E>(&self, fetched: Result<(A, Source), E>) -> Result<(A, Source), E> {
        self.spot.count(fetched.as_ref().map_or(Source::Loader, |(_, source)| *source));
        fetched
    }

    /// `None` if the entry is of another type or deploy.
    fn answer(&self, entry: &Arc<Entry<Item>>) -> Option<A> {
        let cached = self.spot.value(entry, &self.codec).ok()?;
        A::from_cache(cached).filter(|_| !matches!(entry.value.content, Content::Foreign))
    }

    fn fresh(&self, hit: &Hit<Item>) -> Option<A> {
        (hit.freshness != Freshness::Stale).then(|| self.answer(&hit.entry)).flatten()
    }

    fn in_place_of_error(&self, old: Option<&Arc<Entry<Item>>>) -> Option<(A, Source)> {
        let engine = &self.spot.engine;
        let old = old.filter(|old| old.life.serves_if_error(old.age(engine.clock.now())) && engine.still_stands(old));
        Some((self.answer(old.filter(|_| !self.plan.stale.if_error.is_zero())?)?, Source::Stale))
    }

    /// Goes on from `found` until there is a fresh answer, or it is this call's turn to load.
    pub(super) async fn turn(&self, mut found: Found<Item>) -> Turn<A> {
        let (engine, query) = (&self.spot.engine, self.spot.query());
        let mut unusable = 0;
        loop {
            let hit = match found {
                Found::Load(load) => return Turn::Load(load),
                Found::Hit(hit) => hit,
            };
            if let Some(answer) = self.fresh(&hit) {
                return Turn::Answered(answer, hit.source.into());
            }
            unusable += 1;
            if unusable == MAX_UNUSABLE {
                return Turn::Load(self.load_alone(&hit.entry));
            }
            found = engine.renew(&query, &hit.entry).await;
        }
    }

    /// A fresh answer, or a load that waits for nobody.
    pub(super) async fn look(&self) -> Turn<A> {
        match self.spot.engine.glance(&self.spot.query()).await {
            Found::Load(load) => Turn::Load(load),
            Found::Hit(hit) => match self.fresh(&hit) {
                Some(answer) => Turn::Answered(answer, hit.source.into()),
                None => Turn::Load(self.load_alone(&hit.entry)),
            },
        }
    }

    fn load_alone(&self, old: &Entry<Item>) -> Box<Load> {
        let engine = &self.spot.engine;
        engine.load_alone(&self.spot.query(), Some(old), engine.start_load(engine.clock.now()))
    }

    async fn renew<E>(self: Arc<Self>, old: Arc<Entry<Item>>, loading: Loading<'_, A, E>) -> Result<(A, Source), E> {
        let found = self.spot.engine.renew(&self.spot.query(), &old).await;
        match self.turn(found).await {
            Turn::Answered(answer, source) => Ok((answer, source)),
            Turn::Load(load) => self.load(load, loading, Some(&old)).await,
        }
    }

    async fn refresh<E>(self: Arc<Self>, old: Arc<Entry<Item>>, loading: Loading<'static, A, E>) {
        let found = self.spot.engine.renew(&self.spot.query(), &old).await;
        if let Found::Load(load) = found
            && load.role == Role::Leader
        {
            drop(self.load(load, loading, None).await);
        }
    }

    async fn load<E>(
        &self,
        load: Box<Load>,
        loading: Loading<'_, A, E>,
        old: Option<&Arc<Entry<Item>>>,
    ) -> Result<(A, Source), E> {
        if let Some(stale) = self.in_place_of_error(old.filter(|_| load.role == Role::AfterFailure)) {
            return Ok(stale);
        }
        let answer = match call(&self.spot.engine, loading).await {
            Ok(loaded) => A::from_loader(loaded),
            Err(error) => {
                load.fail_fully().await;
                return self.in_place_of_error(old).ok_or(error);
            }
        };
        self.store(load, &answer).await;
        Ok((answer, Source::Loader))
    }

    pub(super) async fn store(&self, load: Box<Load>, answer: &A) {
        let fill = self.fill(answer.value()).await.unwrap_or_else(|cause| {
            tracing::warn!(%cause, "a loaded value is not cached");
            None
        });
        self.spot.name.trace("write", if fill.is_some() { "loaded" } else { "not stored" });
        match fill {
            Some(fill) => load.commit_fully(fill).await,
            None => load.withhold(),
        }
    }

    /// `None` if it has no life.
    async fn fill(&self, value: Option<&Arc<A::Value>>) -> Result<Option<Fill<Item>>, Error> {
        let (plan, spot) = (&self.plan, &self.spot);
        let ttl = match value {
            Some(value) => plan.ttl_from.as_ref().map_or(plan.ttl, |choose| choose(value)),
            None => plan.absent_ttl.unwrap_or(plan.ttl.min(ABSENT_TTL)),
        };
        if ttl.is_zero() {
            return Ok(None);
        }
        let chosen = value.zip(plan.tags_from.as_ref()).map(|(value, choose)| choose(value)).unwrap_or_default();
        let tags = spot.tags_with([&plan.tags[..], &chosen].concat())?;
        let (payload, weight) = match value {
            Some(value) => {
                let encoded = Encoded::of(&**value, &self.codec)?;
                let weight = self.codec.weight::<A::Value>(encoded.bytes());
                (encoded.payload(spot.deploy, &spot.engine.counters).await, weight)
            }
            None => (item::absence(spot.deploy), 0),
        };
        Ok(Item::open(payload.clone(), spot.deploy).map(|item| {
            value.into_iter().for_each(|value| item.remember(value.clone(), weight));
            Fill { value: item, payload: vec![payload], life: plan.stale.life(ttl, fastrand::f64()), tags }
        }))
    }
}
