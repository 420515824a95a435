//! A name given to the handle reaches the right key, or gives an error.

use std::hash::Hash;

use tower::{Layer, service_fn};
use tower_weir_limiter::{ClientIp, Key, KeyError, KeyId, Rate};

use crate::memory_store::MemoryStore;
use crate::support::*;

/// What is left for `name` of a quota of 3, after one request whose key is `value`.
async fn left<T: Clone + Hash + Send + Sync + 'static>(
    value: T,
    name: &str,
) -> Result<u32, String> {
    let layer =
        RateLimitLayer::inbound(Rate::per_hour(3)).key(Key::extension::<T>()).build().unwrap();
    layer.layer(service_fn(handler)).send(from(1).extension(value)).await;
    layer.handle().key(name).quota().await.map(|quota| quota.remaining).map_err(|it| it.to_string())
}

#[derive(Clone, Hash)]
struct Id<T>(T);

#[tokio::test(start_paused = true)]
async fn text_names_a_number_or_a_string_whatever_wraps_it() {
    let found = [
        left(42u64, "42").await,
        left(42u8, "42").await,
        left(-42i32, "-42").await,
        left(u128::MAX, &u128::MAX.to_string()).await,
        left(Id(42usize), "42").await,
        left(Id(-1i16), "-1").await,
        left(Id(String::from("42")), "42").await,
        left("42", "42").await,
    ];
    assert_eq!(found, [const { Ok(2) }; 8]);
    assert!(left(42u8, "298").await.unwrap_err().contains("fits its type"));
    assert!(left(42u64, "alice").await.unwrap_err().contains("is a number"));
    assert!(left((4u64, 2u64), "42").await.unwrap_err().contains("`KeyId::of`"));
}

#[tokio::test(start_paused = true)]
async fn a_number_is_reset_by_its_text_before_any_request_unless_its_type_is_unknown() {
    let handle =
        RateLimitLayer::builder(Rate::per_hour(1)).key(|n: &u64| *n).build().unwrap().handle();
    handle.key(KeyId::of(&42u64)).try_acquire(1).unwrap();
    handle.key("42").reset().await.unwrap();
    handle.key(KeyId::of(&42u64)).try_acquire(1).unwrap();

    let layer = RateLimitLayer::inbound(Rate::per_hour(1)).key(Key::extension::<Id<u64>>());
    let blocked = layer.build().unwrap().handle().key("42").block(secs(9));
    assert!(blocked.unwrap_err().to_string().contains("may be text or a number"));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_no_key_can_have_changes_nothing_and_is_not_repeated() {
    let builder = || RateLimitLayer::inbound(Rate::per_hour(1));
    let pair = Key::header("x-key").unwrap().and(ClientIp::peer());
    for (builder, cause) in [
        (builder(), "has no keys"),
        (builder().per_ip(), "is an address"),
        (builder().key(pair), "each part"),
    ] {
        let layer = builder.build().unwrap();
        let (server, key) = (layer.layer(service_fn(handler)), layer.handle().key("hunter2"));
        server.send(from(1)).await;
        // Without keys, the one quota is everyone's.
        let quota = key.quota().await.err();
        assert_eq!(quota.is_none(), cause == "has no keys");
        for error in quota.into_iter().chain([key.reset().await.unwrap_err()]) {
            assert!(
                error.to_string().contains(cause) && !format!("{error:?}").contains("hunter"),
                "{error}"
            );
        }
        assert!(matches!(key.block(secs(9)), Err(KeyError::NoSuchKey(_))));
        assert_eq!(server.admits(1, || from(1)).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_that_of_the_tier_in_which_the_key_has_usage() {
    let builder =
        RateLimitLayer::inbound(Rate::per_hour(3)).per_ip().tier("pro", Rate::per_hour(9), None);
    let builder = builder.tier_by(|request| request.headers.get("plan")?.to_str().ok());
    for builder in [builder.clone(), builder.shared(MemoryStore::new(), "api")] {
        let layer = builder.build().unwrap();
        let (server, key) = (layer.layer(service_fn(handler)), layer.handle().key("203.0.113.1"));
        assert_eq!(key.quota().await.unwrap().remaining, 3);
        server.send(from(1).header("plan", "pro")).await;
        assert_eq!(key.quota().await.unwrap().remaining, 8);
        server.send(from(1)).await;
        assert!(matches!(key.quota().await, Err(KeyError::SeveralTiers)));
        assert_eq!(key.tier("").quota().await.unwrap().remaining, 2);
    }
}
