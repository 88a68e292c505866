//! A cacheable request that L1 could not answer at once.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{HeaderMap, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE};
use http::{Method, Response, Uri};

use super::answer::Client;
use super::front::Front;
use super::label::Label;
use super::nesting::Nesting;
use super::policy::fields::Role;
use super::policy::request::{Credentials, Facts};
use super::stored::Stored;
use super::watch::Trip;
use crate::counters::Count;
use crate::engine::{Audience, Engine, Entry, Query, Tiers};
use crate::key::Key;
use crate::tag::Tag;

/// Where a request's response belongs.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) key: Key,
    /// The key starts with this many bytes that name the URL alone.
    pub(super) url_len: usize,
    pub(super) partition: Option<Tag>,
    pub(super) tiers: Tiers,
}

#[derive(Clone)]
pub(super) struct Asked {
    pub(super) front: Arc<Front>,
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) headers: HeaderMap,
    pub(super) facts: Facts,
    pub(super) nesting: Nesting,
    pub(super) place: Place,
    pub(super) trip: Trip,
}

pub(super) fn audience(facts: Facts) -> Audience {
    if facts.credentials == Credentials::None { Audience::Anonymous } else { Audience::Credentialed }
}

impl Asked {
    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.front.engine()
    }

    pub(super) fn client(&self) -> Client<'_> {
        Client { method: &self.method, headers: &self.headers, facts: self.facts }
    }

    /// Whether the handler's answer to it would be a whole response, for others to wait for.
    pub(super) fn is_whole(&self) -> bool {
        self.method != Method::HEAD && !self.client().wants_range()
    }

    /// The same request, for the whole response, without conditions and with no client waiting.
    pub(super) fn plain(&self) -> Self {
        let mut plain = self.clone();
        for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, RANGE, IF_RANGE] {
            plain.headers.remove(name);
        }
        plain.facts.forget(Role::Conditional);
        plain.facts.forget(Role::Range);
        plain.trip.since = None;
        plain
    }

    /// Carried by every variant of the URL.
    pub(super) fn url_tag(&self) -> Tag {
        Tag::key(&self.place.key.as_bytes()[..self.place.url_len])
    }

    /// The tags that its response has whatever the handler says.
    pub(super) fn tags(&self) -> Vec<Tag> {
        [Tag::path(self.uri.path()), self.url_tag()].into_iter().chain(self.place.partition).collect()
    }

    pub(super) fn query<'a>(&'a self, tags: &'a [Tag]) -> Query<'a, Stored> {
        Query {
            key: &self.place.key,
            home: Default::default(),
            tags,
            tiers: self.place.tiers,
            audience: audience(self.facts),
            decode: &Stored::decode,
        }
    }

    /// Whether `stored` is for this request. If not, the key moves on to the request's own variant.
    pub(super) fn follow(&mut self, stored: &Stored) -> bool {
        let suits = stored.terms.selector.suits(&self.headers, self.facts, &self.front.policy, &mut self.place.key);
        if !suits {
            self.trip.signpost = Some(stored.terms.remarks.headers.clone());
        }
        suits
    }

    pub(super) fn is_noted(&self) -> bool {
        self.engine().notes.has(&self.place.key, audience(self.facts), self.engine().clock.now())
    }

    /// Makes sure that `entry` has the body that this client needs. `None` if it is damaged.
    pub(super) async fn body(&self, entry: &Arc<Entry<Stored>>) -> Option<Bytes> {
        let stored = &entry.value;
        if let Some(body) = self.client().body(stored) {
            return Some(body.clone());
        }
        let body = Box::pin(stored.inflate()).await.cloned();
        self.engine().counters.add(Count::L2Damaged, body.is_none().into());
        self.engine().reweigh(&self.place.key, entry);
        body
    }

    /// `None` if the entry is damaged.
    pub(super) async fn answer(&self, entry: &Arc<Entry<Stored>>, label: Label) -> Option<Response<Bytes>> {
        let body = self.body(entry).await?;
        let response = self.client().answer(entry, body, label, self.engine().clock.now());
        self.count(label, response.body().len());
        Some(response)
    }
}
