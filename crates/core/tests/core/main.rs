//! The tests of `tower-weir-core`.

mod errors;
mod key_id;
mod rate;
mod table;
