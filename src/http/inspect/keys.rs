//! The keys under which clients may have left a URL's entries.
//!
//! A key has more in it than the URL: the site, the layer, the application's parts and the variant.
//! So the candidates come from three places: the keys in L1, the shapes of the keys that this node
//! has used lately, and what each layer makes of a plain request.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, Request, Uri};
use http_body_util::Empty;

use crate::engine::{Engine, Tiers};
use crate::http::asked::Place;
use crate::http::front::Front;
use crate::http::nesting::Nesting;
use crate::http::policy::fields::Role;
use crate::http::policy::key::original_uri;
use crate::http::policy::request::Facts;
use crate::http::route::Routed;
use crate::key::{self, Key};

/// How deep a layer that this node has not yet seen at work is looked for.
const DEPTHS: u8 = 3;

/// A key in three pieces.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub(super) site: Vec<u8>,
    pub(super) target: Vec<u8>,
    pub(super) rest: Vec<u8>,
}

impl Candidate {
    pub(super) fn key(&self) -> Key {
        Key::join(&[&self.site, &self.target, &self.rest])
    }
}

/// The host in the start of a key.
pub(super) fn host(site: &[u8]) -> String {
    String::from_utf8_lossy(key::fields(site).nth(1).unwrap_or_default()).into_owned()
}

fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len().max(1)).position(|window| window == part)
}

/// `asker` is the operator's request, which probably came the way that clients do.
pub(super) fn candidates<'a>(
    engine: &Engine,
    url: &Uri,
    asker: &Parts,
    in_l1: impl Iterator<Item = &'a [u8]> + Clone,
) -> BTreeSet<Candidate> {
    let shapes: Vec<_> = engine.traffic.shapes.lock().ranked().iter().map(|place| place.item.clone()).collect();
    let mut found = BTreeSet::new();
    for front in layers(engine) {
        let requests = (0..DEPTHS).flat_map(|depth| plain_requests(url, asker, &front).map(|head| (head, depth)));
        let plain: Vec<_> = requests.filter_map(|(head, depth)| locate(&front, head?, depth)).collect();
        let Some(target) = plain.first().map(|candidate| candidate.target.clone()) else { continue };
        let held =
            in_l1.clone().filter_map(|key| position(key, &target).map(|at| (&key[..at], &key[at + target.len()..])));
        let used = shapes.iter().map(|shape| (&shape.site[..], &shape.rest[..]));
        let of_layer = held.chain(used).filter(|(_, rest)| position(rest, &front.fingerprint).is_some());
        found.extend(of_layer.map(|(site, rest)| Candidate {
            site: site.into(),
            target: target.clone(),
            rest: rest.into(),
        }));
        found.extend(plain);
    }
    if let Some(host) = url.authority() {
        let is_host = |field: &[u8]| field.eq_ignore_ascii_case(host.as_str().as_bytes());
        found.retain(|candidate| key::fields(&candidate.site).any(is_host));
    }
    found
}

/// Copies of the cache's layers without the application's hooks, which expect real requests.
fn layers(engine: &Engine) -> Vec<Front> {
    let live: Vec<_> = engine.traffic.layers.lock().iter().filter_map(|layer| layer.upgrade()).collect();
    let without_hooks = |mut front: Front| {
        front.policy.predicates.clear();
        front.policy.key_parts.fill(Arc::new(|_| String::new()));
        front.policy.partition.iter_mut().for_each(|partition| *partition = Arc::new(|_| None));
        front
    };
    live.iter().filter_map(|layer| layer.downcast_ref::<Front>()).cloned().map(without_hooks).collect()
}

/// A GET for `url` as it is, as HTTP/1.1 would bring it, and on the site that the operator is on.
fn plain_requests(url: &Uri, asker: &Parts, front: &Front) -> [Option<Parts>; 3] {
    let request = |site: &Uri, headers: HeaderMap| {
        let mut uri = site.clone().into_parts();
        uri.path_and_query = url.path_and_query().cloned();
        let (mut head, ()) = Request::new(()).into_parts();
        (head.uri, head.headers) = (Uri::from_parts(uri).ok()?, headers);
        Some(head)
    };
    let host = url.authority().and_then(|host| host.as_str().parse().ok()).map(|host| (HOST, host));
    let names_site = |(name, _): &(&_, _)| matches!(front.policy.roles.of(name), Role::Host | Role::Forwarded);
    let site = asker.headers.iter().filter(names_site).map(|(name, value)| (name.clone(), value.clone()));
    [
        request(url, HeaderMap::new()),
        request(&Uri::default(), host.into_iter().collect()),
        request(original_uri(asker), site.collect()),
    ]
}

fn locate(front: &Front, head: Parts, depth: u8) -> Option<Candidate> {
    let (facts, nesting) = (Facts::of(&head.headers, &front.policy), Nesting { depth, ..Nesting::default() });
    let mut place = Place { key: Key::default(), url_len: 0, partition: None, tiers: Tiers::Both };
    Routed { head, body: Empty::<Bytes>::new(), facts, nesting, digest: None }.locate(front, &mut place).ok()?;
    let (url, rest) = place.key.as_bytes().split_at(place.url_len);
    let (site, target) = url.split_at(key::without_last_field(url).len());
    Some(Candidate { site: site.into(), target: target.into(), rest: rest.into() })
}
