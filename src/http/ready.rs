//! The headers and body of an L1 hit, kept in the form that is cheapest to send.
//!
//! A header map takes over a kilobyte, and cloning one counts a reference for each value. So an
//! entry keeps only the values that are its own, and each thread has one map for all entries of a
//! shape. Threads that hit one entry would still fight over its reference counts, so each also
//! keeps private copies of the few that it serves most.
//!
//! Neither table decides anything: an entry has been found and judged before it gets here.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use foldhash::HashMap;
use http::header::{AGE, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, VARY};
use smallvec::SmallVec;

use super::label::{Label, X_CACHE};
use crate::engine::Source;
use crate::key::{self, Key};

/// A thread that has seen more shapes than this starts again.
const MAX_SHAPES: usize = 128;
const COPIES: usize = 128;
/// One hit in this many, of those that have no copy, makes one. Popular entries so come to hold
/// most of the places.
const COPY_EVERY: u32 = 128;
/// A larger body is not copied, and nor are headers that come to more.
const MAX_COPY_BYTES: usize = 2048;

pub(super) struct Ready {
    id: u64,
    /// The name of each header line, then its value if entries tend to share it.
    shape: Box<[u8]>,
    /// Of `shape`, so that a hit need not fetch it.
    digest: u128,
    /// The values of the other lines, which come first.
    own: SmallVec<[HeaderValue; 2]>,
}

struct Copy {
    id: u64,
    headers: HeaderMap,
    body: Option<Bytes>,
}

struct Tables {
    shapes: HashMap<u128, HeaderMap>,
    copies: [Option<Box<Copy>>; COPIES],
    until_copy: u32,
}

thread_local! {
    static TABLES: RefCell<Tables> =
        RefCell::new(Tables { shapes: HashMap::default(), copies: [const { None }; COPIES], until_copy: COPY_EVERY });
}

fn is_shared(name: &HeaderName) -> bool {
    [CONTENT_TYPE, VARY, CONTENT_ENCODING].contains(name)
}

impl Ready {
    /// What one costs for each header line, besides the line's bytes.
    pub(super) const LINE_WEIGHT: usize = size_of::<HeaderValue>() + 32;

    /// `headers` must have no `Age` or `Cache-Status`, which stored ones never do.
    pub(super) fn new(headers: &HeaderMap) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (shared, own): (Vec<_>, Vec<_>) =
            headers.iter().filter(|(name, _)| *name != X_CACHE).partition(|(name, _)| is_shared(name));
        let mut shape = Key::default();
        let placeholders = own.iter().map(|(name, _)| (*name, &[][..]));
        for (name, value) in placeholders.chain(shared.iter().map(|(name, value)| (*name, value.as_bytes()))) {
            shape.push(name.as_str().as_bytes());
            shape.push(value);
        }
        let own = own.into_iter().map(|(_, value)| plain_number(value).map_or_else(|| value.clone(), number));
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            digest: u128::from_le_bytes(shape.digest().prefix()),
            shape: shape.as_bytes().into(),
            own: own.collect(),
        }
    }

    /// Sets the `headers`, labelled as an L1 hit of age zero, and returns `body` or a copy of it.
    #[inline]
    pub(super) fn send(&self, body: &Bytes, headers: &mut HeaderMap) -> Bytes {
        TABLES.with_borrow_mut(|tables| match &tables.copies[self.place()] {
            Some(copy) if copy.id == self.id => {
                *headers = copy.headers.clone();
                copy.body.as_ref().filter(|copy| copy.len() == body.len()).unwrap_or(body).clone()
            }
            _ => {
                *headers = self.send_uncopied(tables, body);
                body.clone()
            }
        })
    }

    #[inline]
    fn place(&self) -> usize {
        self.id as usize % COPIES
    }

    fn send_uncopied(&self, tables: &mut Tables, body: &Bytes) -> HeaderMap {
        tables.until_copy -= 1;
        if tables.until_copy == 0 {
            self.copy(tables, body);
        }
        self.headers(tables, HeaderValue::clone)
    }

    #[cold]
    fn copy(&self, tables: &mut Tables, body: &Bytes) {
        tables.until_copy = COPY_EVERY;
        if self.own.iter().map(HeaderValue::len).sum::<usize>() <= MAX_COPY_BYTES {
            let private = |value: &HeaderValue| match plain_number(value) {
                Some(plain) => number(plain),
                None => HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone()),
            };
            let body = (body.len() <= MAX_COPY_BYTES).then(|| Bytes::copy_from_slice(body));
            tables.copies[self.place()] =
                Some(Box::new(Copy { id: self.id, headers: self.headers(tables, private), body }));
        }
    }

    #[inline]
    fn headers(&self, tables: &mut Tables, value: impl Fn(&HeaderValue) -> HeaderValue) -> HeaderMap {
        let mut headers = match tables.shapes.get(&self.digest) {
            Some(template) => template.clone(),
            None => self.add_shape(tables),
        };
        self.own.iter().zip(headers.values_mut()).for_each(|(own, slot)| *slot = value(own));
        headers
    }

    #[cold]
    fn add_shape(&self, tables: &mut Tables) -> HeaderMap {
        let (mut template, mut fields) = (HeaderMap::new(), key::fields(&self.shape));
        while let Some((name, value)) = fields.next().zip(fields.next()) {
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), shared_value(value)) {
                template.append(name, value);
            }
        }
        template.insert(AGE, number(0));
        Label::Hit(Source::L1).replace(&mut template);
        if tables.shapes.len() == MAX_SHAPES {
            tables.shapes.clear();
        }
        tables.shapes.insert(self.digest, template.clone());
        template
    }
}

/// The commonest values need no reference count.
fn shared_value(value: &[u8]) -> Result<HeaderValue, http::header::InvalidHeaderValue> {
    const COMMON: [&str; 6] =
        ["", "accept-encoding", "gzip", "application/json", "text/html; charset=utf-8", "text/plain; charset=utf-8"];
    let common = COMMON.into_iter().find(|common| common.as_bytes() == value);
    common.map_or_else(|| HeaderValue::from_bytes(value), |common| Ok(HeaderValue::from_static(common)))
}

/// The number in a value that [`number`] would spell the same way.
fn plain_number(value: &HeaderValue) -> Option<u64> {
    value.to_str().ok().filter(|text| !text.starts_with(['0', '+']))?.parse().ok()
}

/// Those of up to four digits need no allocation and no reference count.
#[inline]
pub(super) fn number(number: u64) -> HeaderValue {
    const DIGITS: usize = 4;
    static TABLE: LazyLock<String> = LazyLock::new(|| (0..10_000).map(|number| format!("{number:DIGITS$}")).collect());
    let start = usize::try_from(number).unwrap_or(usize::MAX).saturating_mul(DIGITS);
    match TABLE.get(start..start.saturating_add(DIGITS)) {
        Some(text) => HeaderValue::from_static(text.trim_ascii_start()),
        None => number.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(id: usize) -> HeaderMap {
        let lines = [
            ("link", format!("<{id}>")),
            ("content-type", format!("text/x-{}", id % (2 * MAX_SHAPES))),
            ("vary", "accept".into()),
            ("x-count", format!("00{id}")),
            ("link", String::new()),
            ("vary", "accept-encoding".into()),
            ("content-length", id.to_string()),
        ];
        lines.into_iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    #[test]
    fn every_entry_gets_its_own_lines_and_body_whatever_the_tables_hold() {
        let entries: Vec<_> =
            (0..4 * COPIES).map(|id| (Ready::new(&headers(id)), Bytes::from(vec![id as u8; 8 * id]))).collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let id = if rng.bool() { rng.usize(..4) * COPIES + 1 } else { rng.usize(..entries.len()) };
            let (ready, body) = &entries[id];
            // A HEAD is sent with no body.
            let body = if rng.bool() { body } else { &Bytes::new() };
            let mut expected = headers(id);
            expected.insert(AGE, 0.into());
            Label::Hit(Source::L1).replace(&mut expected);
            let mut sent = HeaderMap::new();
            assert_eq!((&ready.send(body, &mut sent), sent), (body, expected));
        }
    }
}
