//! The rules of HTTP caching, as pure functions: no I/O, and time is passed in.

pub(super) mod admission;
pub(super) mod conditional;
mod date;
pub(super) mod directives;
pub(super) mod encoding;
pub(super) mod fields;
mod freshness;
pub(super) mod key;
pub(super) mod remarks;
pub(super) mod request;
pub(super) mod variant;
pub(super) mod write;

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, StatusCode};

use self::fields::Roles;
use crate::control::ControlHeaders;
use crate::key::Key;
use crate::life::Stale;

/// Something that the application computes from a request.
pub(super) type Hook<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Preset {
    /// For handlers, which rarely say what they depend on or for how long.
    Application,
    /// For origins that do.
    Rfc9111,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClientDirectives {
    Ignored,
    Honoured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueryOrder {
    AsSent,
    Sorted,
}

#[derive(Clone)]
pub(super) struct Policy {
    pub(super) preset: Preset,
    /// For a response that states no lifetime.
    pub(super) ttl: Option<Duration>,
    pub(super) not_found_ttl: Duration,
    pub(super) max_ttl: Duration,
    pub(super) stale: Stale,
    pub(super) statuses: Option<Vec<StatusCode>>,
    pub(super) max_body: usize,
    pub(super) roles: Roles,
    pub(super) ignored_cookies: Patterns,
    pub(super) ignored_params: Patterns,
    pub(super) query_order: QueryOrder,
    pub(super) client_directives: ClientDirectives,
    /// `None`: every cached method.
    pub(super) l1_methods: Option<Vec<Method>>,
    /// Methods that are cached by their body, and are not writes.
    pub(super) body_methods: Vec<Method>,
    pub(super) max_request_body: usize,
    pub(super) predicates: Vec<Hook<bool>>,
    pub(super) key_parts: Vec<Hook<String>>,
    pub(super) partition: Option<Hook<Option<String>>>,
}

impl Policy {
    pub(super) fn new(preset: Preset, ttl: Duration, control: &ControlHeaders) -> Self {
        Self {
            preset,
            ttl: (preset == Preset::Application).then_some(ttl),
            not_found_ttl: Duration::from_secs(5),
            max_ttl: Duration::MAX,
            stale: Stale::new(),
            statuses: None,
            max_body: 8 << 20,
            roles: Roles::new(control),
            ignored_cookies: Patterns::default(),
            ignored_params: Patterns::default(),
            query_order: QueryOrder::AsSent,
            client_directives: ClientDirectives::Ignored,
            l1_methods: None,
            body_methods: Vec::new(),
            max_request_body: 0,
            predicates: Vec::new(),
            key_parts: Vec::new(),
            partition: None,
        }
    }

    /// The name of the request's partition.
    pub(super) fn user(&self, request: &Parts) -> Option<String> {
        self.partition.as_ref()?(request).filter(|name| !name.is_empty())
    }

    /// Part of every key, so that a layer never serves what one with laxer rules stored: on
    /// another router, or before a deploy that added a credential header.
    pub(super) fn fingerprint(&self, version: &str) -> [u8; 12] {
        let mut key = Key::default();
        key.push(version.as_bytes());
        key.push(&[self.preset as u8, self.query_order as u8, self.partition.is_some().into()]);
        let spans = [
            self.ttl.unwrap_or_default(),
            self.not_found_ttl,
            self.max_ttl,
            self.stale.while_revalidate,
            self.stale.if_error,
        ];
        spans.iter().for_each(|span| key.push(&span.as_millis().to_le_bytes()));
        let statuses = self.statuses.iter().flatten().flat_map(|status| status.as_u16().to_le_bytes());
        key.push(&statuses.collect::<Vec<_>>());
        for names in [&self.roles.additions(), &self.ignored_cookies.0, &self.ignored_params.0] {
            key.push(&(names.len() as u64).to_le_bytes());
            names.iter().for_each(|name| key.push(name.as_bytes()));
        }
        key.digest().prefix()
    }
}

/// Names, each exact or ending in `*`.
#[derive(Clone, Debug, Default)]
pub(super) struct Patterns(Vec<String>);

impl Patterns {
    pub(super) fn extend(&mut self, patterns: impl IntoIterator<Item: AsRef<str>>) {
        self.0.extend(patterns.into_iter().map(|pattern| pattern.as_ref().trim().to_owned()));
        self.0.sort();
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the name of a `name=value` pair is one of these.
    fn cover(&self, pair: &[u8]) -> bool {
        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default();
        self.0.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == pattern.as_bytes(),
        })
    }
}
