//! What can befall the keys of a real server. Only in tests.

use bytes::Bytes;

use super::{Content, Holder, Name, Values};
use crate::clock::Moment;

/// Every key but the leases.
#[derive(Default)]
pub(crate) struct Snapshot(Vec<(Name, Bytes, Moment)>);

impl Values {
    /// Drops the key that `choice` falls on.
    pub(crate) fn evict(&mut self, choice: usize) {
        let chosen = self.keys.iter().nth(choice % self.keys.len().max(1)).map(|(name, _)| *name);
        chosen.into_iter().for_each(|name| self.remove(name));
    }

    /// Gives the value that `choice` falls on a flipped bit, or the bytes of another.
    pub(crate) fn damage(&mut self, choice: usize) {
        let Snapshot(values) = self.snapshot();
        let Some((name, value, expires)) = values.get(choice % values.len().max(1)) else { return };
        let mut bytes = values[0].1.to_vec();
        if bytes == *value && !bytes.is_empty() {
            bytes[choice % value.len()] ^= 1;
        }
        self.write(*name, Content::Value(bytes.into()), *expires);
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let values = self.keys.iter().filter_map(|(name, (content, expires))| {
            let Content::Value(value) = content else { return None };
            Some((*name, value.clone(), *expires))
        });
        Snapshot(values.collect())
    }

    pub(crate) fn restore(&mut self, snapshot: &Snapshot) {
        self.keys.clear();
        self.bytes = 0;
        for (name, value, expires) in &snapshot.0 {
            self.write(*name, Content::Value(value.clone()), *expires);
        }
    }

    pub(crate) fn leases(&self, now: Moment) -> usize {
        let is_held = |(content, expires): &(Content, Moment)| {
            matches!(content, Content::Holder(Holder::Loading(_))) && now < *expires
        };
        self.keys.iter().filter(|(_, held)| is_held(held)).count()
    }
}
