//! Turns an admitted response and its body into an entry.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::asked::Asked;
use super::policy::admission::Admission;
use super::policy::encoding::Accepts;
use super::stored::{Content, Stored};
use crate::counters::Count;
use crate::engine::{Entry, Fill, Load};
use crate::offload::offload;
use crate::tag::Tag;

/// A response that may be stored.
pub(super) struct Admitted {
    pub(super) status: StatusCode,
    pub(super) admission: Admission,
    pub(super) tags: Vec<Tag>,
}

impl Admitted {
    /// Returns the body as the handler sent it, and the entry.
    pub(super) async fn commit_body(
        self,
        asked: &Asked,
        load: Box<Load>,
        chunks: Vec<Bytes>,
    ) -> (Bytes, Option<Arc<Entry<Stored>>>) {
        let len = chunks.iter().map(Bytes::len).sum();
        let (status, headers, pieces) = (self.status, self.admission.headers.clone(), chunks.clone());
        let made = offload(len, move || {
            // Always a copy: a chunk can be a slice of a far larger buffer.
            let plain = Bytes::from(pieces.concat());
            (Content::new(&plain, status, &headers), plain)
        });
        let Some((content, plain)) = made.await else { return (chunks.concat().into(), None) };
        if let Some((before, after)) = content.compression() {
            asked.engine().counters.add(Count::BeforeGzip, before);
            asked.engine().counters.add(Count::AfterGzip, after);
        }
        asked.count_splits(&self.admission.terms.remarks);
        let needs_plain = asked.facts.accepts == Accepts::Identity || !self.admission.terms.allows_gzip;
        let entry = self.commit(load, content, needs_plain.then(|| plain.clone()));
        (plain, entry)
    }

    /// `plain` is the identity form, to keep in L1.
    pub(super) fn commit(self, load: Box<Load>, content: Content, plain: Option<Bytes>) -> Option<Arc<Entry<Stored>>> {
        let Self { status, admission: Admission { life, terms, headers }, tags } = self;
        let (value, payload) = Stored::new(status, &headers, terms, content, plain)?;
        Some(load.commit(Fill { value, payload, life, tags }))
    }
}
