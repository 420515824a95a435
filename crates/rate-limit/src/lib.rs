//! A tower layer that never admits more than N calls in any period.
