//! One tower-weir quota across a fleet, on Redis or Valkey.
