//! The errors of hyper, and of the clients that are built on it.

use std::io::ErrorKind;

use super::{AnyError, Fate, chain, io_kind};

/// The verdict of one link in a chain of errors, if it has one. The outermost verdict holds.
pub(super) fn fate(error: &AnyError) -> Option<Fate> {
    #[cfg(feature = "reqwest")]
    if let Some(reqwest) = error.downcast_ref::<reqwest::Error>() {
        // Its errors for a connect timeout and from its resolver are private types.
        if reqwest.is_connect() && (reqwest.is_timeout() || reqwest.is_dns()) {
            return Some(Fate::NeverSent);
        }
        return (reqwest.is_builder() || reqwest.is_redirect()).then_some(Fate::Permanent);
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return Some(failure_to_connect(error));
    }
    #[cfg(feature = "h2")]
    if let Some(h2) = error.downcast_ref::<h2::Error>() {
        // RFC 9113 section 8.7. h2 gives a graceful GOAWAY only to streams above its last id, but
        // one with an error code may also reach those that the server had started on.
        let unprocessed = match h2.reason()? {
            h2::Reason::REFUSED_STREAM => h2.is_reset(),
            h2::Reason::NO_ERROR => h2.is_go_away(),
            h2::Reason::HTTP_1_1_REQUIRED | h2::Reason::INADEQUATE_SECURITY => {
                return Some(Fate::Permanent);
            }
            _ => false,
        };
        return (unprocessed && h2.is_remote()).then_some(Fate::NeverSent);
    }
    if let Some(client) = error.downcast_ref::<hyper_util::client::legacy::Error>() {
        if client.is_connect() {
            return Some(failure_to_connect(error));
        }
        // Those without a cause are about the request: its version, its method or a relative URI.
        return error.source().is_none().then_some(Fate::Permanent);
    }
    let hyper = error.downcast_ref::<hyper::Error>()?;
    if hyper.is_canceled() {
        return Some(Fate::NeverSent);
    }
    // A "user" error with a cause is the failure of the request's own body, or else the end of the
    // connection's task. Only the message tells them apart.
    let body_failed =
        hyper.is_user() && error.source().is_some() && hyper.to_string() != "dispatch task is gone";
    (hyper.is_parse() || body_failed).then_some(Fate::Permanent)
}

/// Nothing was sent either way, but only the network's failures pass with time.
///
/// Those come from the system or from a timer. Connectors and TLS libraries report a wrong scheme
/// or a bad certificate in types of their own, or as one of the kinds below.
fn failure_to_connect(error: &AnyError) -> Fate {
    use ErrorKind::{InvalidData, InvalidInput, Other, Unsupported};

    let passes = match chain(error).filter_map(io_kind).last() {
        Some(kind) => !matches!(kind, InvalidData | InvalidInput | Other | Unsupported),
        None => chain(error).any(|cause| {
            cause.is::<hyper::Error>()
                || cause.is::<tower::timeout::error::Elapsed>()
                // tonic's, whose type is private.
                || cause.to_string() == "TLS handshake timeout."
        }),
    };
    if passes { Fate::NeverSent } else { Fate::Permanent }
}
