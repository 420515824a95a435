//! No text makes reading a rate panic, and a rate that is read is valid and survives being written.

#![no_main]

use tower_weir_core::Rate;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rate) = text.parse::<Rate>() {
        assert_eq!(tower_weir_core::internal::check_rate(rate), Ok(()));
        assert_eq!(rate.to_string().parse(), Ok(rate));
    }
});
