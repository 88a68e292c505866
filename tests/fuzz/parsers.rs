#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tower_tiered_cache::probe(input));
