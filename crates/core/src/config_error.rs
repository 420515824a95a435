use std::fmt;
use std::time::Duration;

use crate::time::LONGEST;

/// A setting that cannot work. It names the setting, the value and what is allowed.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    section: String,
    value: String,
    allowed: String,
}

impl ConfigError {
    /// `allowed` completes the sentence "it must be ...".
    pub fn new(setting: &'static str, value: impl fmt::Debug, allowed: impl Into<String>) -> Self {
        Self {
            setting,
            section: String::new(),
            value: format!("{value:?}"),
            allowed: allowed.into(),
        }
    }

    /// The name of the setting, as the builder spells it.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, section, value, allowed } = self;
        write!(f, "`{section}{setting}` is {value}, but it must be {allowed}")
    }
}

/// The message, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}

/// Fails with [`ConfigError::new`] unless `holds`.
pub fn ensure(
    holds: bool,
    setting: &'static str,
    value: impl fmt::Debug,
    allowed: impl Into<String>,
) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::new(setting, value, allowed)) }
}

/// Fails unless `value` is above zero and short enough for the layers' clock arithmetic.
pub fn ensure_span(setting: &'static str, value: Duration) -> Result<(), ConfigError> {
    ensure(!value.is_zero() && value <= LONGEST, setting, value, "above zero and at most 100 years")
}

/// Fails if a running layer is asked to change what it was built with.
pub fn ensure_unchanged<T: PartialEq + fmt::Debug>(
    setting: &'static str,
    was: T,
    is: T,
) -> Result<(), ConfigError> {
    let allowed = format!("{was:?} as it was built, since it cannot change while running");
    ensure(was == is, setting, is, allowed)
}

/// Puts an error's setting into `section`, such as a tier. Apply the innermost section first.
pub fn within(section: impl fmt::Display) -> impl Fn(ConfigError) -> ConfigError {
    move |error| ConfigError { section: format!("{section}.{}", error.section), ..error }
}
