#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    novasched::internals::parsers::ini(input);
});
