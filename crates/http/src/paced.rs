/// Marks a server's refusal that an `outbound` limiter has learned from.
///
/// The limiter puts it into the response's extensions. It paces whatever is sent next, so retry
/// may repeat the request without spending its budget.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Paced;
