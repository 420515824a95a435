//! A tower layer that never admits more than N calls in any period.

mod metronome;
mod window;

#[doc(hidden)]
pub use {metronome::Metronome, window::Window};
