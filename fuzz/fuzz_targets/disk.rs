#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(nodebake_disk::fuzzing::read_disk(data)));
