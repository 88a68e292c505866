//! Real Redis servers, in each topology and through each fault.

mod access;
mod client;
mod cluster;
mod drill;
mod leases;
mod loss;
mod memory;
mod outages;
mod sentinel;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "tls")]
mod tls;
mod tools;
