//! The admin router, and the figures behind it.

mod actions;
mod bounds;
mod dashboard;
#[cfg(feature = "metrics")]
mod facade;
mod figures;
mod inspect;
mod mounting;
mod shop;
mod spans;
#[path = "../support/mod.rs"]
mod support;
