//! Gives libFuzzer's inputs to [`fusee_fuzz::stablehlo`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fusee_fuzz::stablehlo(input));
