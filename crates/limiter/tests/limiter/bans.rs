//! Keys that are locked out.

use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_weir_limiter::{Key, KeyError, LimiterHandle, Rate, Reason};

use crate::memory_store::MemoryStore;
use crate::support::*;

fn bans(handle: &LimiterHandle) -> Vec<(Option<String>, u64, bool)> {
    handle.bans().into_iter().map(|ban| (ban.key, ban.remaining.as_secs(), ban.automatic)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_key_that_keeps_being_rejected_is_locked_out_for_a_time() {
    let journal = Journal::default();
    let builder = RateLimitLayer::inbound(Rate::per_second(1)).per_ip().listener(journal.clone());
    let layer = builder.ban(Rate::per_minute(3), secs(600)).build().unwrap();
    let server = layer.layer(service_fn(handler));
    for _ in 0..3 {
        assert_eq!(server.admits(3, || from(1)).await, 1, "two rejections a minute are allowed");
        sleep(secs(60)).await;
    }
    server.admits(3, || from(1)).await;
    journal.take();
    assert_eq!(retry_after(&server.send(from(1)).await), Some(600));
    assert_eq!(journal.take(), ["refused over_limit", "Banned(600s)"]);

    sleep(secs(599)).await;
    assert_eq!(server.admits(9, || from(1)).await, 0);
    let response = server.send(from(1)).await;
    assert_eq!((rejection(&response).reason(), retry_after(&response)), (Reason::Banned, Some(1)));
    assert_eq!(bans(&layer.handle()), [(Some("203.0.113.1".into()), 1, true)]);
    assert_eq!(server.admits(1, || from(2)).await, 1);

    sleep(secs(1)).await;
    assert_eq!((server.admits(2, || from(1)).await, bans(&layer.handle())), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn the_handle_blocks_unblocks_and_lists_without_showing_a_secret() {
    let builder = RateLimitLayer::inbound(Rate::per_hour(5)).key(Key::header("x-key").unwrap());
    let layer = builder.label(|request| request.extensions.get::<&str>().copied()).build().unwrap();
    let (server, handle) = (layer.layer(service_fn(handler)), layer.handle());
    let request = || from(1).header("x-key", "hunter2").extension("acme");
    handle.key("hunter2").block(secs(60)).unwrap();
    assert_eq!(bans(&handle), [(None, 60, false)]);
    assert_eq!(server.admits(3, request).await, 0);
    assert_eq!(handle.key("hunter2").try_acquire(1).unwrap_err().reason(), Reason::Banned);
    assert_eq!(bans(&handle), [(Some("acme".into()), 60, false)]);

    let listed = handle.key(handle.bans()[0].id);
    assert_eq!([listed.unblock().unwrap(), listed.unblock().unwrap()], [true, false]);
    assert_eq!(server.admits(9, request).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_flood_lifts_no_ban_and_leaves_the_operator_room() {
    let builder = RateLimitLayer::inbound(Rate::per_hour(1)).per_ip().max_keys(100);
    let layer = builder.ban(Rate::per_minute(1), secs(600)).build().unwrap();
    let (server, handle) = (layer.layer(service_fn(handler)), layer.handle());
    server.admits(2, || from(1)).await;
    for n in 0..3_000 {
        assert_eq!(server.admits(2, || from_nth(n)).await, 1);
    }
    assert_eq!(handle.bans().len(), 100);
    assert_eq!(rejection(&server.send(from(1)).await).reason(), Reason::Banned);

    let block =
        |n| handle.key(std::net::IpAddr::V4(std::net::Ipv4Addr::from_bits(n))).block(secs(9));
    assert_eq!((0..10_050).filter(|&n| block(n).is_ok()).count(), 10_000);
    assert!(matches!(block(99_999), Err(KeyError::TooManyBans)));

    sleep(secs(600)).await;
    server.admits(2, || from(2)).await;
    assert_eq!(handle.bans().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn nobody_is_banned_for_what_others_have_used() {
    let everyone = RateLimitLayer::limit(Rate::per_hour(1)).global();
    let builder = RateLimitLayer::inbound(Rate::per_hour(1)).key(Key::header("x-key").unwrap());
    let layer = builder.and("all", everyone).ban(Rate::per_minute(1), secs(600)).build().unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(9, || from(1)).await, 1);
    assert_eq!(server.admits(9, || from(2).header("x-key", "k")).await, 0);
    assert_eq!(layer.handle().bans(), []);
}

#[tokio::test(start_paused = true)]
async fn a_trial_lists_the_bans_and_enforces_none() {
    let builder = RateLimitLayer::inbound(Rate::per_second(1)).per_ip().observe_only();
    let layer = builder.ban(Rate::per_minute(2), secs(600)).build().unwrap();
    assert_eq!(layer.layer(service_fn(handler)).admits(9, || from(1)).await, 9);
    assert_eq!(layer.handle().bans().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_ban_that_cannot_work_is_an_error() {
    let (rate, builder) = (Rate::per_minute(1), || RateLimitLayer::inbound(Rate::per_second(1)));
    let shared = || builder().per_ip().shared(MemoryStore::new(), "api");
    for (error, cause) in [
        (builder().ban(rate, secs(9)).build().err(), "has a `key`"),
        (builder().per_ip().ban(rate, secs(0)).build().err(), "`ban.duration`"),
        (builder().per_ip().ban(Rate::per_minute(0), secs(9)).build().err(), "`ban.after`"),
        (shared().ban(rate, secs(9)).build().err(), "beside `shared`"),
    ] {
        assert!(error.as_ref().unwrap().to_string().contains(cause), "{error:?}");
    }
    assert!(matches!(
        shared().build().unwrap().handle().key("::1").block(secs(9)),
        Err(KeyError::Shared)
    ));
}
