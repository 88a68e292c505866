//! A typed value as the engine holds it, and its payload in L2.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | The form: 0 as encoded, 1 gzipped, 2 a cached absence |
//! | 8 | The deploy that loaded it; zeros if the application set it |
//! | 4 | Only if gzipped: the encoded length, little-endian |
//! | Rest | What the codec made |
//!
//! A payload of just eight bytes is a counter.

use std::any::{Any, type_name};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, CodecError, Error, ErrorKind};
use crate::counters::{Count, Counters};
use crate::engine::{Payload, Reach};
use crate::gzip;
use crate::key::Digest;
use crate::offload::offload;

/// The most bytes in an encoded value.
pub(super) const MAX_VALUE: usize = 8 << 20;

const PLAIN: u8 = 0;
const GZIPPED: u8 = 1;
const ABSENT: u8 = 2;

/// Stands for a cache's version. All versions share a key, so that a write reaches them all, and
/// each takes what another has loaded for a miss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Deploy(pub(super) [u8; 8]);

impl Deploy {
    pub(crate) const ANY: Self = Self([0; 8]);

    pub(super) fn of(version: &str) -> Self {
        Self(Digest::of(version.as_bytes()).prefix())
    }
}

/// What a codec made of a value, within the limit.
pub(crate) struct Encoded {
    bytes: Bytes,
    pub(super) compress: bool,
}

impl Encoded {
    pub(crate) fn of<T: Serialize + ?Sized, C: Codec>(value: &T, codec: &C) -> Result<Self, Error> {
        let bytes = codec.encode(value).map_err(|cause| match cause.downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => Error::new(ErrorKind::Invalid, format_args!("cannot encode a {}: {cause}", type_name::<T>())),
        })?;
        Self::new(bytes.into(), C::COMPRESS)
    }

    pub(crate) fn new(bytes: Bytes, compress: bool) -> Result<Self, Error> {
        Error::at_most(MAX_VALUE, bytes.len(), "bytes in a value").map(|()| Self { bytes, compress })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) async fn payload(self, deploy: Deploy, counters: &Counters) -> Bytes {
        let (plain, len) = (self.bytes.clone(), self.bytes.len());
        if self.compress
            && len >= gzip::THRESHOLD
            && let Some(packed) = offload(len, move || gzip::compress(&plain)).await.flatten()
        {
            counters.add(Count::BeforeGzip, len);
            counters.add(Count::AfterGzip, packed.len());
            return [&[GZIPPED], &deploy.0[..], &(len as u32).to_le_bytes(), &packed].concat().into();
        }
        [&[PLAIN], &deploy.0[..], &self.bytes].concat().into()
    }
}

pub(super) fn absence(deploy: Deploy) -> Bytes {
    [&[ABSENT], &deploy.0[..]].concat().into()
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Plain(Bytes),
    Gzipped(Bytes, usize),
    Count(i64),
    Absent,
    /// Loaded by another deploy.
    Foreign,
}

pub(crate) struct Item {
    pub(super) payload: Bytes,
    pub(super) content: Content,
    /// The value and its weight, as the type that it was first read as.
    decoded: OnceLock<(Arc<dyn Any + Send + Sync>, usize)>,
}

impl Item {
    /// `None` if `payload` is not in this format.
    pub(super) fn open(payload: Bytes, reader: Deploy) -> Option<Self> {
        let content = if let Ok(count) = payload[..].try_into() {
            Content::Count(i64::from_be_bytes(count))
        } else {
            let (form, rest) = payload.split_first()?;
            let (deploy, body) = rest.split_first_chunk()?;
            match *form {
                _ if ![Deploy::ANY, reader].contains(&Deploy(*deploy)) => Content::Foreign,
                PLAIN => Content::Plain(payload.slice_ref(body)),
                GZIPPED => {
                    let (len, packed) = body.split_first_chunk()?;
                    let len = usize::try_from(u32::from_le_bytes(*len)).ok().filter(|len| *len <= MAX_VALUE)?;
                    Content::Gzipped(payload.slice_ref(packed), len)
                }
                ABSENT => Content::Absent,
                _ => return None,
            }
        };
        Some(Self { payload, content, decoded: OnceLock::new() })
    }

    pub(super) fn is_value(&self) -> bool {
        !matches!(self.content, Content::Absent | Content::Foreign)
    }

    pub(super) fn is_decoded(&self) -> bool {
        self.decoded.get().is_some()
    }

    /// The value, or `Some(None)` for an absence, if that takes no decoding.
    #[inline]
    pub(super) fn ready<T: Send + Sync + 'static>(&self) -> Option<Option<Arc<T>>> {
        match self.decoded.get() {
            Some((value, _)) => value.clone().downcast().ok().map(Some),
            None => matches!(self.content, Content::Absent).then_some(None),
        }
    }

    pub(super) fn remember<T: Send + Sync + 'static>(&self, value: Arc<T>, weight: usize) {
        let _ = self.decoded.set((value, size_of::<T>() + weight));
    }

    /// The value as a `T`. The first type that this succeeds for is decoded only once.
    pub(super) fn value<T, C>(&self, codec: &C) -> Result<Option<Arc<T>>, Error>
    where
        T: DeserializeOwned + Send + Sync + 'static,
        C: Codec,
    {
        self.ready().map_or_else(|| self.decode(codec), Ok).map_err(|cause| {
            Error::new(ErrorKind::WrongType, format_args!("the stored value is not a {}: {cause}", type_name::<T>()))
        })
    }

    fn decode<T, C>(&self, codec: &C) -> Result<Option<Arc<T>>, CodecError>
    where
        T: DeserializeOwned + Send + Sync + 'static,
        C: Codec,
    {
        let bytes = match &self.content {
            Content::Plain(bytes) => bytes.clone(),
            Content::Gzipped(packed, len) => gzip::decompress(packed, *len).ok_or("its gzip form is damaged")?,
            Content::Count(count) => return Ok(Some(Arc::new(serde_json::from_value((*count).into())?))),
            Content::Absent | Content::Foreign => return Ok(None),
        };
        let value = Arc::new(codec.decode::<T>(&bytes)?);
        self.remember(value.clone(), codec.weight::<T>(&bytes));
        Ok(Some(value))
    }
}

impl Payload for Item {
    fn weight(&self) -> usize {
        self.payload.len() + self.decoded.get().map_or(0, |(_, weight)| *weight)
    }

    fn reach(&self) -> Reach {
        match self.content {
            Content::Count(_) => Reach::Reader,
            Content::Foreign => Reach::Waiters,
            _ => Reach::L1,
        }
    }
}
