/// The mode of a layer from `builder`: it wraps any service and knows nothing of its protocol.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain;

/// The mode of a layer after `.backpressure()`: it reports not-ready instead of queueing or
/// refusing, so that `LoadShed` and `Balance` steer around it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backpressure;
