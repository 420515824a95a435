//! No header makes the search for a client panic, or hides the entry that a proxy added after it.

#![no_main]

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use http::{HeaderValue, Request};
use tower_weir_http::ClientIp;

/// A way to find the client, the header that it reads, and what an honest proxy adds to that.
static READERS: LazyLock<Vec<(ClientIp, &str, &str)>> = LazyLock::new(|| {
    let trusts =
        [ClientIp::behind(["10.0.0.0/8", "fd00::/8"]).unwrap(), ClientIp::hops(2).unwrap()];
    let headers = [
        ("x-forwarded-for", "203.0.113.7:80, 10.0.0.2"),
        ("forwarded", r#"for="203.0.113.7:80";host="a,b", for=10.0.0.2"#),
        ("x-real-ip", "203.0.113.7"),
    ];
    let with_each_header = |trust: ClientIp| {
        headers.map(|(name, added)| (trust.clone().header(name).unwrap(), name, added))
    };
    trusts.into_iter().flat_map(with_each_header).collect()
});

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    for (client, name, added) in READERS.iter() {
        let find = |lines: &[u8]| {
            let mut request = Request::builder().extension(SocketAddr::from(([10, 0, 0, 1], 1)));
            for line in lines.split(|&byte| byte == b'\n').take(100) {
                request = request.header(*name, HeaderValue::from_bytes(line).ok()?);
            }
            Some(client.address(&(&request.body(()).unwrap()).into()).expect("there is a peer"))
        };
        if find(lines).is_none() || lines.split(|&byte| byte == b'\n').count() >= 100 {
            return;
        }
        for joint in [", ", "\n"] {
            let proxied = [lines, joint.as_bytes(), added.as_bytes()].concat();
            assert_eq!(find(&proxied), Some(IpAddr::from([203, 0, 113, 7])));
        }
    }
});
