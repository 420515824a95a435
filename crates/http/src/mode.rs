use tower_weir_core::answer::RefusesWithError;

/// The mode of a layer from `inbound`: it answers refusals itself and keeps the inner error type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inbound;

/// The mode of a layer from `outbound`: it keeps state per host and reads the server's answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outbound;

impl RefusesWithError for Outbound {}
