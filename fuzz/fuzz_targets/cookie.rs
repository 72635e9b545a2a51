#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| dropgate_fuzz::cookie(input));
