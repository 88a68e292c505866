//! The calls on one entry. Its value and lease are two keys, or two fields of its namespace's hash.

use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;

use super::script::{self, EntryScript};
use super::{Redis, wire};
use crate::envelope::Revision;
use crate::key::{Address, Digest};
use crate::store::StoreError;
use crate::store::edit::{Edit, Edited, Only, Seed};
use crate::store::lease::{Holder, Lease};
use crate::tally;

impl Redis {
    /// Keys with one `slot` are on one shard.
    pub(super) fn key(&self, slot: &Digest, suffix: &str) -> Bytes {
        [b"ttc:", self.name.as_bytes(), b":{", &slot.text(), b"}", suffix.as_bytes()].concat().into()
    }

    fn namespace_keys(&self, namespace: &Digest) -> [Bytes; 2] {
        [":fields", ":deadlines"].map(|suffix| self.key(namespace, suffix))
    }

    /// Runs one of the scripts that start with `entry.lua`.
    pub(super) async fn on_entry(
        &self,
        script: &EntryScript,
        at: &Address,
        lease: Option<Lease>,
        args: impl IntoIterator<Item = Value>,
    ) -> Result<Value, StoreError> {
        let lease = lease.map_or(wire::bytes(b"none"), |lease| wire::encoded(&Holder::Loading(lease)));
        let mut args: Vec<_> = [lease].into_iter().chain(args).collect();
        let Some(namespace) = &at.namespace else {
            return self.eval(&script.on_keys, &["", ":lease"].map(|suffix| self.key(&at.key, suffix)), &args).await;
        };
        args.push(wire::bytes(&at.key.text()));
        self.eval(&script.on_fields, &self.namespace_keys(namespace), &args).await
    }

    pub(super) async fn try_get(&self, at: &Address) -> Result<Option<Bytes>, StoreError> {
        if at.namespace.is_some() {
            let found = Box::pin(self.try_edit(at, Edit::Inspect)).await?;
            return Ok(if let Edited::Found(value, _) = found { Some(value) } else { None });
        }
        match self.look_up(self.key(&at.key, "")).await {
            Ok(Value::Null) => Ok(None),
            Ok(value) => Ok(Some(value.into_bytes().unwrap_or_default())),
            Err(StoreError::Refused(cause)) if cause.starts_with("WRONGTYPE") => Ok(Some(Bytes::new())),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn try_edit(&self, at: &Address, edit: Edit) -> Result<Edited, StoreError> {
        let counter = wire::bytes(&tally::prefix(&at.key));
        let head = |action: &'static str, ttl: Option<Duration>, known: Option<Revision>| {
            vec![action.into(), ttl.map_or(wire::bytes(&[]), wire::millis), wire::revision(known), counter]
        };
        let number = |number: Option<i64>| number.map_or(wire::bytes(&[]), |number| wire::bytes(&number.to_be_bytes()));
        let (mut args, operands) = match edit {
            Edit::Set { value, ttl, only } => {
                let (only, known) = match only {
                    Only::Always => ("always", None),
                    Only::Vacant(known) => ("vacant", known),
                    Only::Occupied(known) => ("occupied", known),
                    Only::Unchanged(known) => ("unchanged", Some(known)),
                };
                (head("set", ttl, known), vec![Value::Bytes(value), only.into()])
            }
            Edit::Follow(follow) => return self.try_follow(&at.key, follow).await,
            Edit::Delete => (head("delete", None, None), vec![]),
            Edit::Add { amount, ttl, seed } => {
                let (known, base) = seed.map_or((None, None), |Seed { revision, count }| (Some(revision), count));
                (head("add", ttl, known), vec![number(Some(amount)), number(base)])
            }
            Edit::Expire { ttl } => (head("expire", ttl, None), vec![]),
            Edit::Inspect => (head("inspect", None, None), vec![]),
        };
        args.extend(operands);
        edited(self.on_entry(&script::EDIT, at, None, args).await?).ok_or_else(wire::unexpected)
    }

    pub(super) async fn try_clear(&self, namespace: &Digest) -> Result<(), StoreError> {
        self.eval(&script::CLEAR, &self.namespace_keys(namespace), &[]).await.map(drop)
    }
}

fn edited(reply: Value) -> Option<Edited> {
    let mut parts = reply.into_array().into_iter();
    let (outcome, bytes) = (parts.next()?.as_u64()?, parts.next().and_then(Value::into_bytes));
    let count = || Some(i64::from_be_bytes(bytes.as_deref()?.try_into().ok()?));
    match outcome {
        0 => Some(Edited::Done),
        1 => count().map(Edited::Started),
        2 => count().map(Edited::Counted),
        3 => Some(Edited::Overflow),
        4 => Some(Edited::Empty),
        _ => Some(Edited::Found(bytes?, u64::try_from(parts.next()?.as_i64()?).ok().map(Duration::from_millis))),
    }
}
