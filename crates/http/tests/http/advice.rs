use std::cell::RefCell;
use std::io;

use tower_weir_http::internal::KeyIds;
use tower_weir_http::{ClientIp, Key};

use crate::support::{request, request_from};

thread_local!(static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines that three calls with `request` log.
fn logged(key: impl Into<Key>, request: &http::Request<()>) -> Vec<String> {
    // tracing caches which lines are wanted across threads, so the subscriber has to be global.
    static SUBSCRIBE: std::sync::Once = std::sync::Once::new();
    SUBSCRIBE.call_once(|| tracing_subscriber::fmt().with_writer(|| ThisThread).init());
    let key = key.into();
    for _ in 0..3 {
        let _ = key.clone().id(&request.into());
    }
    String::from_utf8(LOG.take()).unwrap().lines().map(String::from).collect()
}

#[test]
fn a_missing_peer_logs_one_error_with_the_call_to_add() {
    let lines = logged(ClientIp::peer(), &request(&[]));
    assert_eq!(lines.len(), 1);
    assert!(lines[0].contains("ERROR"));
    assert!(lines[0].contains("into_make_service_with_connect_info::<SocketAddr>()"));
}

#[test]
fn a_forwarding_header_with_no_trusted_proxy_logs_one_warning() {
    for line in ["x-forwarded-for: 192.0.2.9", "x-real-ip: 192.0.2.9", "forwarded: for=192.0.2.9"] {
        let lines = logged(ClientIp::peer(), &request_from("10.0.0.1", &["accept: */*", line]));
        assert_eq!(lines.len(), 1);
        assert!(lines[0].contains("WARN") && lines[0].contains("ClientIp::behind"));
        assert!(!lines[0].contains("192.0.2.9"));
    }
}

#[test]
fn a_server_that_is_wired_well_logs_nothing() {
    let proxied = request_from("10.0.0.1", &["x-forwarded-for: 192.0.2.9"]);
    assert_eq!(logged(ClientIp::behind(["10.0.0.1"]).unwrap(), &proxied), [""; 0]);
    assert_eq!(logged(ClientIp::peer(), &request_from("10.0.0.1", &["accept: */*"])), [""; 0]);
    assert_eq!(logged(Key::from(ClientIp::peer()).or(Key::global()), &request(&[])), [""; 0]);
}
