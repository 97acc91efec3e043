//! Gives libFuzzer's inputs to [`fusee_fuzz::npy`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fusee_fuzz::npy(input));
