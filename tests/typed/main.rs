//! Typed values, through the public interface.

mod common;
mod counters;
mod examples;
mod fetch;
mod floats;
mod local;
mod namespaces;
mod outage;
mod records;
#[path = "../support/mod.rs"]
mod support;
mod values;
