//! Ten million addresses, one request each, against a client that is at its limit.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::process::Command;
use std::time::{Duration, Instant};

use tower::Layer;
use tower_weir::{BurstBucketLayer, QuotaHeaders, Rate};

use crate::harness::call;
use crate::requests::{Handler, from_peer, ipv4};

/// Each contender runs in a process of its own, so that memory is its alone.
pub const CHILD: &str = "--flood-child";

const ADDRESSES: u32 = 10_000_000;

pub fn print() {
    println!(
        "| Limiter | Bytes a key at 1,000,000 | MiB at 1,000,000 | MiB at 10,000,000 | Slowest call |"
    );
    println!("|---|---|---|---|---|");
    for contender in ["tower-weir", "governor"] {
        let status =
            Command::new(std::env::current_exe().unwrap()).args([CHILD, contender]).status();
        assert!(status.unwrap().success());
    }
}

pub fn child(contender: &str) {
    let before = resident_bytes();
    let mut admit: Box<dyn FnMut(IpAddr) -> bool> = if contender == "governor" {
        let quota =
            governor::Quota::per_hour(NonZeroU32::MIN).allow_burst(NonZeroU32::new(2).unwrap());
        let limiter = governor::RateLimiter::keyed(quota);
        Box::new(move |ip| limiter.check_key(&ip).is_ok())
    } else {
        let layer =
            BurstBucketLayer::inbound(Rate::per_hour(1), 2).per_ip().headers(QuotaHeaders::None);
        let mut service = layer.build().unwrap().layer(Handler);
        Box::new(move |ip| call(&mut service, from_peer(ip)).unwrap().status() == 200)
    };
    let abuser = ipv4(0);
    assert!(admit(abuser) && admit(abuser) && !admit(abuser));

    let (mut slowest, mut at_a_million) = (Duration::ZERO, 0.0);
    for n in 1..=ADDRESSES {
        let start = Instant::now();
        assert!(admit(ipv4(n.wrapping_mul(0x9e37_79b1))), "a newcomer was refused");
        slowest = slowest.max(start.elapsed());
        if n == 1_000_000 {
            at_a_million = resident_bytes() - before;
        }
    }
    assert!(!admit(abuser), "the flood got a client forgiven");
    let (per_key, mib) = (at_a_million / 1e6, f64::from(1 << 20));
    let (first, last) = (at_a_million / mib, (resident_bytes() - before) / mib);
    println!("| {contender} | {per_key:.1} | {first:.1} | {last:.1} | {slowest:.2?} |");
}

pub fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this section needs Linux");
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    kib.unwrap().parse::<f64>().unwrap() * 1024.0
}
