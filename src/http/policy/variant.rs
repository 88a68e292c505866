//! Which requests a stored response is for.

use std::sync::OnceLock;

use http::header::{
    ACCEPT, ACCEPT_CHARSET, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, COOKIE, HeaderMap, HeaderName,
    HeaderValue, VARY,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Policy;
use super::fields::Role;
use super::request::{Credentials, Facts};
use crate::key::{Digest, Key};
use crate::list;
use crate::reason::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::http) enum Dependence {
    /// On what its `Vary` names.
    Stated,
    /// On that, and on every header not known to be harmless.
    Assumed,
}

/// The request headers that a response depends on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::http) struct Rule {
    dependence: Dependence,
    #[serde(with = "names")]
    vary: Vec<HeaderName>,
}

impl Rule {
    pub(super) fn of(response: &HeaderMap, dependence: Dependence) -> Result<Self, Reason> {
        let listed = list::field(response, VARY);
        let name = |item: &str| item.parse().ok().filter(|_| item != "*").ok_or(Reason::Vary);
        let mut vary: Vec<HeaderName> = list::items(&listed).map(name).collect::<Result<_, _>>()?;
        // An encoded body is not for every client, whether or not the handler says so.
        vary.extend(response.contains_key(CONTENT_ENCODING).then_some(ACCEPT_ENCODING));
        vary.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        vary.dedup();
        Ok(Self { dependence, vary })
    }

    #[inline]
    fn counts(&self, name: &HeaderName, policy: &Policy) -> bool {
        let is_assumed =
            || matches!(policy.roles.of(name), Role::Counted | Role::Authorization | Role::Cookie | Role::Credential);
        self.vary.contains(name) || (self.dependence == Dependence::Assumed && is_assumed())
    }

    #[inline]
    fn selects_nothing(&self, facts: Facts) -> bool {
        let is_bare = || {
            !(facts.has(Role::Counted)
                || facts.has(Role::Authorization)
                || facts.has(Role::Cookie)
                || facts.has(Role::Credential))
        };
        self.vary.is_empty() && (self.dependence == Dependence::Stated || is_bare())
    }

    /// The names and values of the headers that count. Spellings that HTTP defines as equal give
    /// equal bytes.
    fn select(&self, request: &HeaderMap, policy: &Policy, selection: &mut Key) {
        let mut lines = SmallVec::<[(&HeaderName, &HeaderValue); 8]>::new();
        for (name, value) in request {
            if self.counts(name, policy) {
                lines.push((name, value));
            }
        }
        lines.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        for field in lines.chunk_by(|a, b| a.0 == b.0) {
            let (name, first) = field[0];
            let is_caseless = name == ACCEPT_LANGUAGE || name == ACCEPT_ENCODING || name == ACCEPT_CHARSET;
            let is_list = is_caseless || name == ACCEPT;
            let has_space = || first.as_bytes().iter().fold(false, |found, byte| found | (*byte <= b' '));
            let mut add = |value: &[u8]| {
                selection.push(name.as_str().as_bytes());
                if is_caseless { selection.push_folded(value) } else { selection.push(value) }
            };
            let values = field.iter().map(|(_, value)| *value);
            if name == COOKIE {
                join(values.flat_map(|line| policy.cookies(line)), b";", add);
            } else if field.len() == 1 && !(is_list && has_space()) {
                add(first.as_bytes().trim_ascii());
            } else if is_list {
                join(values.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')), b",", add);
            } else {
                join(values.map(HeaderValue::as_bytes), b", ", add);
            }
        }
    }
}

/// Gives `add` the trimmed pieces as one value, if there are any.
fn join<'a>(mut pieces: impl Iterator<Item = &'a [u8]>, separator: &[u8], add: impl FnOnce(&[u8])) {
    let Some(first) = pieces.next() else { return };
    let mut value = SmallVec::<[u8; 256]>::from_slice(first.trim_ascii());
    for piece in pieces {
        value.extend_from_slice(separator);
        value.extend_from_slice(piece.trim_ascii());
    }
    add(&value);
}

/// A [`Rule`], and what it selected from the request that the response was made for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::http) struct Selector {
    pub(in crate::http) rule: Rule,
    readers: Credentials,
    len: usize,
    digest: Digest,
    /// The selection itself, once a request has matched, so that hits need no hashing. It may hold
    /// credentials and never leaves this process.
    #[serde(skip)]
    known: OnceLock<Box<[u8]>>,
}

impl Selector {
    pub(super) fn new(rule: Rule, readers: Credentials, request: &HeaderMap, policy: &Policy) -> Self {
        let mut selection = Key::default();
        rule.select(request, policy, &mut selection);
        let known = Box::<[u8]>::from(selection.as_bytes());
        Self { rule, readers, len: known.len(), digest: selection.digest(), known: known.into() }
    }

    /// The names and values of the headers that count, if this node has seen them.
    pub(super) fn selection(&self) -> &[u8] {
        self.known.get().map_or(&[], |known| known)
    }

    pub(in crate::http) fn weight(&self) -> usize {
        self.len.saturating_add(self.rule.vary.len() * 2 * size_of::<HeaderName>())
    }

    /// Whether the response is for this request. If not, `key` is extended to where the request's
    /// own variant is kept.
    ///
    /// So the first variant of a URL is under the URL's key and is also the signpost to the others.
    #[inline]
    pub(in crate::http) fn suits(&self, request: &HeaderMap, facts: Facts, policy: &Policy, key: &mut Key) -> bool {
        if facts.credentials > self.readers {
            key.push(&[facts.credentials as u8]);
            return false;
        }
        (self.len == 0 && self.rule.selects_nothing(facts)) || self.suits_selection(request, policy, key)
    }

    fn suits_selection(&self, request: &HeaderMap, policy: &Policy, key: &mut Key) -> bool {
        let mut selection = Key::default();
        self.rule.select(request, policy, &mut selection);
        let bytes = selection.as_bytes();
        let suits = match self.known.get() {
            Some(known) => **known == *bytes,
            None => bytes.len() == self.len && selection.digest() == self.digest,
        };
        if suits {
            self.known.get_or_init(|| bytes.into());
        } else {
            key.push(bytes);
        }
        suits
    }
}

mod names {
    use http::header::HeaderName;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(names: &[HeaderName], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(names.iter().map(HeaderName::as_str))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HeaderName>, D::Error> {
        Vec::<&str>::deserialize(deserializer)?.into_iter().map(|name| name.parse().map_err(D::Error::custom)).collect()
    }
}
