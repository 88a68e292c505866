//! Which requests a stored response is for.

use std::sync::OnceLock;

use http::header::{
    ACCEPT, ACCEPT_CHARSET, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, COOKIE, HeaderMap, HeaderName, VARY,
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

    /// The names of the headers that count in this request, in order.
    #[inline]
    pub(in crate::http) fn names<'a>(
        &'a self,
        request: &'a HeaderMap,
        policy: &Policy,
    ) -> SmallVec<[&'a HeaderName; 8]> {
        let mut names: SmallVec<[&HeaderName; 8]> = self.vary.iter().collect();
        if self.dependence == Dependence::Assumed {
            let counts = |name: &&HeaderName| {
                matches!(policy.roles.of(name), Role::Counted | Role::Authorization | Role::Cookie | Role::Credential)
            };
            names.extend(request.keys().filter(counts));
            names.sort_unstable_by_key(|name| name.as_str());
            names.dedup();
        }
        names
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
    fn select(&self, request: &HeaderMap, policy: &Policy) -> Key {
        let mut selection = Key::default();
        let mut value = SmallVec::<[u8; 256]>::new();
        for name in self.names(request, policy) {
            let mut pieces = 0;
            let mut add = |separator: &[u8], piece: &[u8]| {
                value.extend_from_slice(if pieces > 0 { separator } else { &[] });
                value.extend_from_slice(piece.trim_ascii());
                pieces += 1;
            };
            let is_caseless = [ACCEPT_ENCODING, ACCEPT_LANGUAGE, ACCEPT_CHARSET].contains(name);
            for line in request.get_all(name) {
                if name == COOKIE {
                    policy.cookies(line).for_each(|pair| add(b";", pair));
                } else if is_caseless || name == ACCEPT {
                    line.as_bytes().split(|byte| *byte == b',').for_each(|item| add(b",", item));
                } else {
                    add(b", ", line.as_bytes());
                }
            }
            if is_caseless {
                value.make_ascii_lowercase();
            }
            if pieces > 0 {
                selection.push(name.as_str().as_bytes());
                selection.push(&value);
            }
            value.clear();
        }
        selection
    }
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
        let selection = rule.select(request, policy);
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
        let selection = self.rule.select(request, policy);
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
