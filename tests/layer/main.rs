//! The HTTP layer, through its public interface.

mod contract;
#[path = "../support/mod.rs"]
mod support;
