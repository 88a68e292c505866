//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// Makes a property test repeatable.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Config::default() }
}
