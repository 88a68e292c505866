//! A request's way through the engine, until it has an entry that will do or it is its turn to
//! call the handler.

use std::sync::Arc;

use http::{Method, StatusCode};

use super::asked::Asked;
use super::front::{Handler, Reply, reply};
use super::label::Label;
use super::orders::{self, plain_text};
use super::origin::Origin;
use super::policy::directives::{Directives, Flag};
use super::policy::fields::Role;
use super::stored::Stored;
use super::turn::{Old, Turn};
use crate::engine::{Found, Freshness, Hit, Invalidation, Role as Part};
use crate::reason::Reason;

/// How many other variants may stand before a request's own: one for credentials, one for the
/// headers that count, and the rest for responses whose `Vary` differs.
pub(super) const MAX_SIGNPOSTS: usize = 4;

type Outcome<S, B> = Result<Reply<<S as Handler<B>>::Body>, <S as tower_service::Service<http::Request<B>>>::Error>;

pub(super) async fn exchange<S: Handler<B>, B: Send + 'static>(
    mut asked: Asked,
    origin: Origin<S, B>,
) -> Outcome<S, B> {
    let mut invalidation = Invalidation::Applied;
    if asked.nesting.mode.refresh {
        invalidation = asked.engine().invalidate(&[asked.url_tag()]).await;
    }
    let wishes = if asked.facts.has(Role::CacheControl) {
        Directives::of_request(&asked.headers)
    } else {
        Directives::default()
    };
    let found = find(&mut asked, &wishes).await;
    if let Some(Found::Hit(hit)) = &found
        && let Some(label) = verdict(&asked, hit, &wishes)
        && let Some(mut response) = asked.answer(&hit.entry, label).await
    {
        orders::report(invalidation, response.headers_mut());
        // A HEAD cannot be turned into a GET: a router outside may have chosen its handler by it.
        if hit.freshness != Freshness::Fresh && asked.method != Method::HEAD {
            refresh_behind(&asked, origin, hit);
        }
        return Ok(reply(response));
    }
    // Boxed, so that a hit does not carry the state of a load.
    let mut response = Box::pin(load(asked, origin, found, wishes)).await?;
    orders::report(invalidation, response.headers_mut());
    Ok(response)
}

/// The request's own variant, or its turn to load that. `None` if there is nothing to wait for.
async fn find(asked: &mut Asked, wishes: &Directives) -> Option<Found<Stored>> {
    let engine = asked.engine().clone();
    let tags = asked.tags();
    for signposts in 0..=MAX_SIGNPOSTS {
        if signposts > 0 && asked.is_noted() {
            break;
        }
        let query = asked.query(&tags);
        let found = if asked.is_whole() && !wishes.has(Flag::OnlyIfCached) {
            engine.read(&query).await
        } else {
            Found::Hit(engine.look(&query).await?)
        };
        match &found {
            Found::Hit(hit) if !asked.follow(&hit.entry.value) => {}
            _ => return Some(found),
        }
    }
    None
}

/// How to label `hit` if it can be served without waiting for the handler.
fn verdict(asked: &Asked, hit: &Hit<Stored>, wishes: &Directives) -> Option<Label> {
    let (life, terms) = (&hit.entry.life, &hit.entry.value.terms);
    let now = asked.engine().clock.now();
    let age = hit.entry.age(now);
    if !wishes.tolerate(life, age, terms.initial_age) {
        return None;
    }
    if hit.freshness != Freshness::Stale {
        return Some(Label::Hit(hit.source));
    }
    let is_failing = || life.serves_if_error(age) && asked.front.failures.has(&asked.place.key, now);
    (life.serves_while_revalidating(age) || is_failing() || (terms.allows_stale && wishes.invite_stale(life, age)))
        .then_some(Label::Stale(hit.source))
}

async fn load<S: Handler<B>, B: Send + 'static>(
    asked: Asked,
    origin: Origin<S, B>,
    found: Option<Found<Stored>>,
    wishes: Directives,
) -> Outcome<S, B> {
    if wishes.has(Flag::OnlyIfCached) {
        let mut response = plain_text(StatusCode::GATEWAY_TIMEOUT, "not in the cache\n");
        Label::Pass(Reason::Client).append(response.headers_mut());
        Label::Pass(Reason::Client).count(asked.engine(), asked.trip.route, Some(asked.place.tiers));
        return Ok(reply(response));
    }
    let hit = match found {
        Some(Found::Load(load)) => return origin.call(asked, Turn::Claimed(load), None).await,
        Some(Found::Hit(hit)) => hit,
        None => return origin.call_alone(asked, None).await,
    };
    let old = Old { entry: hit.entry, source: hit.source };
    // Nobody could share the result: each use of this entry must be confirmed, or it is one
    // client's own demand.
    if old.entry.life.fresh.is_zero() || hit.freshness != Freshness::Stale || !asked.is_whole() || asked.is_noted() {
        return origin.call_alone(asked, Some(old)).await;
    }
    let Some(patience) = asked.front.policy.stale.soft_timeout else { return renew(asked, origin, old).await };
    let mut renewal = Box::pin(renew(asked.clone(), origin, old.clone()));
    if let Ok(outcome) = tokio::time::timeout(patience, &mut renewal).await {
        return outcome;
    }
    let Some(response) = old.in_place_of_error(&asked, None).await else { return renewal.await };
    asked.engine().refresh_in_background(&asked.place.key, async move { drop(renewal.await) });
    Ok(reply(response))
}

/// Waits for a newer entry than `old`, or loads one.
async fn renew<S: Handler<B>, B: Send + 'static>(mut asked: Asked, origin: Origin<S, B>, old: Old) -> Outcome<S, B> {
    let engine = asked.engine().clone();
    match engine.renew(&asked.query(&asked.tags()), &old.entry).await {
        Found::Load(load) => {
            if load.role == Part::AfterFailure
                && let Some(response) = old.in_place_of_error(&asked, None).await
            {
                return Ok(reply(response));
            }
            origin.call(asked, Turn::Claimed(load), Some(old)).await
        }
        Found::Hit(hit) if !asked.follow(&hit.entry.value) => origin.call_alone(asked, None).await,
        Found::Hit(hit) => {
            if let Some(label) = verdict(&asked, &hit, &Directives::default())
                && let Some(response) = asked.answer(&hit.entry, label).await
            {
                return Ok(reply(response));
            }
            origin.call_alone(asked, Some(Old { entry: hit.entry, source: hit.source })).await
        }
    }
}

/// Uses the request of a client that has been answered to refresh the entry.
fn refresh_behind<S: Handler<B>, B: Send + 'static>(asked: &Asked, origin: Origin<S, B>, hit: &Hit<Stored>) {
    let (plain, old) = (asked.plain(), Old { entry: Arc::clone(&hit.entry), source: hit.source });
    asked.engine().refresh_in_background(&asked.place.key, async move {
        let engine = plain.engine().clone();
        let found = engine.renew(&plain.query(&plain.tags()), &old.entry).await;
        if let Found::Load(load) = found
            && load.role == Part::Leader
        {
            drop(origin.call(plain, Turn::Claimed(load), Some(old)).await);
        }
    });
}
