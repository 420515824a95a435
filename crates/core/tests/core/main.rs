//! The tests of `tower-weir-core`.

mod errors;
mod key_id;
mod quota;
mod rate;
mod sharded_arc;
mod table;
