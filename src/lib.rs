//! Owns the examples and the tests that span several crates. The library is `tower-weir`.
