//! The errors of hyper, and of the clients that are built on it.

use std::error::Error as _;
use std::io::ErrorKind;

use hyper_util::client::legacy;

use tower_weir_core::internal::causes;

use super::{AnyError, Fate, io_kind};

/// How connectors and TLS libraries word a mistake of configuration. Their types are private.
const MISCONFIGURED: [&str; 8] = [
    "invalid url",
    "invalid dns name",
    "scheme",
    "certificate",
    "missing destination",
    "proxy authorization required",
    "without tls enabled",
    "http/2 was not negotiated",
];

/// Whether `error` stands for a single request, and so passes on its cause's proof about it.
pub(super) fn is_one_request(error: &AnyError) -> bool {
    #[cfg(feature = "tonic")]
    if error.is::<tonic::transport::Error>() {
        return true;
    }
    error.is::<legacy::Error>() || error.is::<hyper::Error>()
}

/// The verdict of one link in a chain of errors, if it has one.
pub(super) fn fate(error: &AnyError) -> Option<Fate> {
    #[cfg(feature = "reqwest")]
    if let Some(reqwest) = error.downcast_ref::<reqwest::Error>() {
        return (reqwest.is_builder() || reqwest.is_redirect()).then_some(Fate::Permanent);
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return Some(failure_to_connect(error));
    }
    #[cfg(feature = "h2")]
    if let Some(h2) = error.downcast_ref() {
        return of_h2(h2);
    }
    match error.downcast_ref() {
        Some(client) => of_client(client),
        None => of_hyper(error.downcast_ref()?),
    }
}

/// RFC 9113 section 8.7. h2 gives a graceful GOAWAY only to streams above its last id, but one
/// with an error code may also reach those that the server had started on.
#[cfg(feature = "h2")]
fn of_h2(error: &h2::Error) -> Option<Fate> {
    let unprocessed = match error.reason()? {
        h2::Reason::REFUSED_STREAM => error.is_reset(),
        h2::Reason::NO_ERROR => error.is_go_away(),
        h2::Reason::HTTP_1_1_REQUIRED | h2::Reason::INADEQUATE_SECURITY => {
            return Some(Fate::Permanent);
        }
        _ => false,
    };
    (unprocessed && error.is_remote()).then_some(Fate::NeverSent)
}

fn of_client(error: &legacy::Error) -> Option<Fate> {
    if error.is_connect() {
        return Some(failure_to_connect(error));
    }
    // The client uses this private kind only when the connection handed the request back whole.
    if error.to_string() == "client error (Canceled)" {
        return Some(Fate::NeverSent);
    }
    // Those without a cause are about the request: its version, its method or a relative URI.
    error.source().is_none().then_some(Fate::Permanent)
}

fn of_hyper(error: &hyper::Error) -> Option<Fate> {
    if error.is_canceled() {
        // "connection closed" is no proof: HTTP/2 also says it of a request that waited for a
        // stream, which h2 goes on to write. The two causes below precede any write.
        let unsent = error.source().is_some_and(|cause| {
            cause.is::<hyper::Error>() || cause.to_string() == "connection was not ready"
        });
        return Some(if unsent { Fate::NeverSent } else { Fate::PossiblyProcessed });
    }
    // A "user" error with a cause is the failure of the request's own body, or else the end of the
    // connection's task. Only the message tells them apart.
    let body_failed =
        error.is_user() && error.source().is_some() && error.to_string() != "dispatch task is gone";
    (error.is_parse() || body_failed).then_some(Fate::Permanent)
}

/// Nothing was sent either way. Resolvers, proxies and custom connectors fail in types of their
/// own, so a failure is taken to pass unless it is a known mistake of configuration.
fn failure_to_connect(error: &AnyError) -> Fate {
    use ErrorKind::{InvalidData, InvalidInput, Unsupported};

    let resolving = causes(error).any(|cause| cause.to_string() == "dns error");
    let invalid = causes(error).filter_map(io_kind).last();
    let root_cause = causes(error).last().unwrap_or(error).to_string().to_ascii_lowercase();
    let misconfigured = matches!(invalid, Some(InvalidData | InvalidInput | Unsupported))
        || MISCONFIGURED.iter().any(|phrase| root_cause.contains(phrase));
    if misconfigured && !resolving { Fate::Permanent } else { Fate::NeverSent }
}
