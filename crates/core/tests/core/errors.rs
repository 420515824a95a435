use std::time::Duration;
use std::{fmt, io};

use tower_weir_core::internal::{ensure_span, within};
use tower_weir_core::{BoxError, Error, LayerKind, Reason, Rejection, RunError};

fn open() -> Rejection {
    Rejection::new(LayerKind::CircuitBreaker, Reason::CircuitOpen, Some(Duration::from_secs(3)))
}

/// As it arrives from beneath two of our layers with one of tower's between them.
fn three_deep(error: impl Into<BoxError> + 'static) -> Error {
    Error::new(Error::new(BoxError::from(Error::new(error))))
}

#[test]
fn a_rejection_stays_at_the_surface() {
    let error = three_deep(open());
    assert_eq!(error.rejection(), Some(&open()));
    assert_eq!(Rejection::within(&error), Some(&open()));
    assert_eq!(error.get_ref().downcast_ref(), Some(&open()));
    assert_eq!(Rejection::within(&BoxError::from(error)), Some(&open()));
    assert_eq!(Rejection::within(&three_deep(open()).into_inner()), Some(&open()));
    assert_eq!(Rejection::within(&open()), Some(&open()));
    assert_eq!(Rejection::within(&fmt::Error), None);
}

#[test]
fn so_does_the_inner_error() {
    let error = three_deep(io::Error::other("reset"));
    assert!(error.rejection().is_none() && error.downcast_ref::<fmt::Error>().is_none());
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::Other);
    assert!(error.get_ref().is::<io::Error>());
    assert_eq!(error.to_string(), "reset");
    assert!(error.into_inner().is::<io::Error>());
}

#[test]
fn a_report_of_the_whole_chain_names_each_cause_once() {
    #[derive(Debug)]
    struct Lookup(io::Error);

    impl fmt::Display for Lookup {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("lookup failed")
        }
    }

    impl std::error::Error for Lookup {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    let chain = |error: &(dyn std::error::Error + 'static)| {
        Vec::from_iter(
            std::iter::successors(Some(error), |it| it.source()).map(|it| it.to_string()),
        )
    };
    let lookup = || Lookup(io::Error::other("not found"));
    assert_eq!(chain(&three_deep(lookup())), ["lookup failed", "not found"]);
    assert_eq!(chain(&RunError::Failed(lookup())), ["lookup failed", "not found"]);
    assert_eq!(chain(&three_deep(open())), [open().to_string()]);
    assert!(three_deep(lookup()).downcast_ref::<io::Error>().is_some());
}

#[test]
fn messages_name_the_cause() {
    assert_eq!(
        open().with_last_status(Some(503)).to_string(),
        "circuit_breaker refused the call: the circuit is open; \
         the last response had status 503; retry after 3.0s"
    );
    let error = ensure_span("window", Duration::ZERO)
        .map_err(within("b"))
        .map_err(within("a"))
        .unwrap_err();
    assert_eq!(error.setting(), "window");
    assert_eq!(
        error.to_string(),
        "`a.b.window` is 0ns, but it must be above zero and at most 100 years"
    );
    let years = |n: u64| ensure_span("window", Duration::from_secs(n * 366 * 86_400));
    assert!(years(100).is_ok() && years(101).is_err());
}
