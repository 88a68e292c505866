//! A response in the cache: its bytes for L2, and its headers ready to send.

use std::sync::OnceLock;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::StatusCode;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, HeaderMap, HeaderName, HeaderValue, VARY};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::policy::admission::Terms;
use super::policy::conditional;
use super::policy::encoding::{self, Accepts};
use super::ready::{Ready, number};
use crate::engine::Payload;
use crate::key::Digest;
use crate::offload::offload;
use crate::traffic::Route;
use crate::{gzip, list};

/// The headers that the cache may add to the handler's.
const ADDED_FIELDS: usize = 7;
/// What those cost in a form that is ready to send.
const ADDED_WEIGHT: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Coding {
    /// As the handler sent it.
    Identity,
    /// Compressed by the cache, from this many bytes.
    Gzip(usize),
}

/// The start of the payload. The body follows it.
#[derive(Serialize, Deserialize)]
struct Head<'a> {
    status: u16,
    terms: Terms,
    coding: Coding,
    /// Stands in for the handler's `ETag` where there is none.
    body_hash: Option<[u8; 15]>,
    /// An encoded [`Fields`], read only when a form is first needed.
    fields: &'a [u8],
}

type Fields<'a> = Vec<(&'a str, &'a [u8])>;

/// A body as it is kept.
#[derive(Clone)]
pub(super) struct Content {
    bytes: Bytes,
    coding: Coding,
    hash: Option<[u8; 15]>,
}

impl Content {
    /// Hashes and compresses the body of a response with these `headers`, as far as it needs.
    pub(super) fn new(plain: &Bytes, status: StatusCode, headers: &HeaderMap) -> Self {
        let hash = (status == StatusCode::OK && !headers.contains_key(ETAG)).then(|| Digest::of(plain).prefix());
        let might_pay = plain.len() >= gzip::THRESHOLD && encoding::is_compressible(headers);
        match might_pay.then(|| gzip::compress(plain)).flatten() {
            Some(bytes) => Self { bytes, coding: Coding::Gzip(plain.len()), hash },
            None => Self { bytes: plain.clone(), coding: Coding::Identity, hash },
        }
    }

    /// The sizes before and after, if it was compressed.
    pub(super) fn compression(&self) -> Option<(usize, usize)> {
        match self.coding {
            Coding::Gzip(len) => Some((len, self.bytes.len())),
            Coding::Identity => None,
        }
    }

    pub(super) fn plain_len(&self) -> usize {
        self.compression().map_or(self.bytes.len(), |(len, _)| len)
    }
}

/// Which bytes a client receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Identity,
    Gzip,
}

pub(super) struct Stored {
    pub(super) status: StatusCode,
    pub(super) terms: Terms,
    pub(super) content: Content,
    pub(super) route: OnceLock<Route>,
    fields: Bytes,
    /// For each [`Form`], once L1 has served it.
    ready: [OnceLock<Ready>; 2],
    /// The identity form of a compressed body, once a client has asked for it.
    inflated: OnceCell<Bytes>,
}

impl Stored {
    /// The response, and the pieces of its payload. `plain` is the identity form, to keep.
    pub(super) fn new(
        status: StatusCode,
        headers: &HeaderMap,
        terms: Terms,
        content: Content,
        plain: Option<Bytes>,
    ) -> Option<(Self, Vec<Bytes>)> {
        let fields: Fields<'_> = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
        let fields = Bytes::from(postcard::to_stdvec(&fields).ok()?.into_boxed_slice());
        let head =
            Head { status: status.as_u16(), terms, coding: content.coding, body_hash: content.hash, fields: &fields };
        let payload = vec![postcard::to_stdvec(&head).ok()?.into(), content.bytes.clone()];
        let inflated = OnceCell::new_with(plain.filter(|_| content.coding != Coding::Identity));
        Some((
            Self {
                status,
                terms: head.terms,
                content,
                route: OnceLock::new(),
                fields,
                ready: Default::default(),
                inflated,
            },
            payload,
        ))
    }

    pub(super) fn decode(payload: Bytes) -> Option<Self> {
        let (head, body) = postcard::take_from_bytes::<Head<'_>>(&payload).ok()?;
        Some(Self {
            status: StatusCode::from_u16(head.status).ok()?,
            terms: head.terms,
            content: Content { bytes: payload.slice_ref(body), coding: head.coding, hash: head.body_hash },
            route: OnceLock::new(),
            fields: payload.slice_ref(head.fields),
            ready: Default::default(),
            inflated: OnceCell::new(),
        })
    }

    #[inline]
    fn offers_gzip(&self) -> bool {
        self.content.coding != Coding::Identity && self.terms.allows_gzip
    }

    #[inline]
    pub(super) fn form(&self, accepts: Accepts) -> Form {
        if accepts == Accepts::Gzip && self.offers_gzip() { Form::Gzip } else { Form::Identity }
    }

    /// `None` if it has yet to be [inflated](Self::inflate).
    #[inline]
    pub(super) fn body(&self, form: Form) -> Option<&Bytes> {
        match (form, self.content.coding) {
            (Form::Identity, Coding::Gzip(_)) => self.inflated.get(),
            _ => Some(&self.content.bytes),
        }
    }

    /// Makes the identity form, once for all who ask. `None` if the body is damaged.
    pub(super) async fn inflate(&self) -> Option<&Bytes> {
        let (packed, len) = (self.content.bytes.clone(), self.content.plain_len());
        // Inflating is about four times as fast as compressing.
        let inflate = || async { offload(len / 4, move || gzip::decompress(&packed, len)).await.flatten().ok_or(()) };
        self.inflated.get_or_try_init(inflate).await.ok()
    }

    /// The headers that the handler sent.
    pub(super) fn headers(&self) -> HeaderMap {
        let fields: Fields<'_> = postcard::from_bytes(&self.fields).unwrap_or_default();
        let mut headers = HeaderMap::try_with_capacity(fields.len() + ADDED_FIELDS).unwrap_or_default();
        for (name, value) in fields {
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::from_maybe_shared(self.fields.slice_ref(value)))
            {
                let _ = headers.try_append(name, value);
            }
        }
        headers
    }

    /// The same, made true of `form`.
    pub(super) fn described(&self, form: Form) -> HeaderMap {
        let mut headers = self.headers();
        self.describe(form, &mut headers);
        headers
    }

    #[inline]
    pub(super) fn ready(&self, form: Form) -> &Ready {
        self.ready[form as usize].get_or_init(|| Ready::new(&self.described(form)))
    }

    /// Makes the handler's headers true of `form`.
    pub(super) fn describe(&self, form: Form, headers: &mut HeaderMap) {
        let etag = match self.content.hash {
            Some(hash) => made_etag(hash, form),
            None => headers.get(ETAG).filter(|_| form == Form::Gzip).and_then(conditional::gzip_etag),
        };
        if let Some(etag) = etag {
            headers.insert(ETAG, etag);
        }
        if self.offers_gzip() && !list::items(&list::field(headers, VARY)).any(|name| ACCEPT_ENCODING == name) {
            headers.append(VARY, const { HeaderValue::from_static("accept-encoding") });
        }
        if form == Form::Gzip {
            headers.insert(CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
        }
        if self.status != StatusCode::NO_CONTENT {
            let len = if form == Form::Gzip { self.content.bytes.len() } else { self.content.plain_len() };
            headers.insert(CONTENT_LENGTH, number(len as u64));
        }
    }
}

fn made_etag(hash: [u8; 15], form: Form) -> Option<HeaderValue> {
    let mut text = [0; 20];
    URL_SAFE_NO_PAD.encode_slice(hash, &mut text).ok()?;
    let suffix = if form == Form::Gzip { conditional::GZIP_SUFFIX } else { "" };
    HeaderValue::from_maybe_shared(Bytes::from([b"\"", &text[..], suffix.as_bytes(), b"\""].concat())).ok()
}

impl Payload for Stored {
    fn weight(&self) -> usize {
        // The encoding starts with the number of lines.
        let lines = postcard::from_bytes::<usize>(&self.fields).unwrap_or_default().min(self.fields.len());
        let forms = if self.offers_gzip() { 2 } else { 1 };
        self.content.bytes.len()
            + self.inflated.get().map_or(0, Bytes::len)
            + self.fields.len()
            + self.terms.selector.weight()
            + self.terms.remarks.weight()
            + forms * (lines * Ready::LINE_WEIGHT + ADDED_WEIGHT)
    }
}
