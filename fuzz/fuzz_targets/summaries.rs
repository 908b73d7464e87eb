#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rcopt::testing::Property::Summaries.assert(bytes));
