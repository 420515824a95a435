//! A server that says how much of its quota is left.

use tower_weir::Rate;

use crate::script::{Change, Stage, bucket, metronome, ms, once, secs, status};
use crate::server::{Kind, Says, script};

#[tokio::test(start_paused = true)]
async fn the_client_slows_down_before_the_first_refusal() {
    for kind in [Kind::Bucket, Kind::Fixed, Kind::Sliding] {
        // Two or three calls are in flight when the quota runs out.
        for limiter in [metronome(250), bucket(250, 3)] {
            let stage = Stage::new(limiter, script(kind, Says::Quota, Rate::per_minute(300)));
            stage.press(secs(600)).await;
            assert_eq!(stage.answered(429), [0; 0], "{kind:?}");
            assert!(stage.answered(200).len() > 2_850, "{kind:?}: {}", stage.answered(200).len());
            assert!(stage.changes().iter().any(|it| matches!(it, Change::Lowered(..6.0))));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_job_under_a_large_quota_runs_at_the_ceiling() {
    let stage = Stage::new(metronome(100), script(Kind::Fixed, Says::Quota, Rate::per_hour(5_000)));
    assert_eq!(stage.send("api", 100).await, secs(1));
    assert_eq!(stage.changes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_keeps_within_a_full_window_is_not_paused_by_a_rounded_reset() {
    let stage = Stage::new(metronome(5), script(Kind::Sliding, Says::Quota, Rate::per_second(5)));
    assert_eq!(stage.send("api", 101).await, secs(20) + ms(10));
    assert_eq!(stage.answered(429), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_holds_calls_until_it_is_renewed_or_for_the_longest_pause() {
    for (reset, held) in [(8, 8_000), (86_400, 60_010)] {
        let spent = status(200).header("ratelimit", format!("\"api\";r=0;t={reset}"));
        let stage = Stage::new(metronome(100), once(0, spent));
        stage.send("api", 1).await;
        stage.send("api", 1).await;
        assert_eq!(stage.answered(200), [0, held]);
    }
}

#[tokio::test(start_paused = true)]
async fn quota_headers_that_make_no_sense_change_nothing() {
    for (remaining, reset) in [("-1", "9"), ("none", "9"), ("0", "never"), ("0", "0")] {
        let script = move |_| {
            status(200)
                .header("x-ratelimit-remaining", remaining)
                .header("x-ratelimit-reset", reset)
        };
        let stage = Stage::new(metronome(100), script);
        assert_eq!(stage.send("api", 100).await, secs(1), "{remaining}, {reset}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_count_without_a_reset_is_enough_to_avoid_refusals() {
    // Shopify's bucket holds 40 and leaks 2 a second.
    let mut empty_at = 0;
    let script = move |now: u64| {
        let level = empty_at.max(now) + 500 - now;
        if level > 20_000 {
            return status(429);
        }
        empty_at = now + level;
        status(200).header("x-shopify-shop-api-call-limit", format!("{}/40", level.div_ceil(500)))
    };
    let stage = Stage::new(metronome(20), script);
    stage.press(secs(600)).await;
    assert_eq!(stage.answered(429), [0; 0]);
    assert!(stage.answered(200).len() > 1_150, "{}", stage.answered(200).len());
}
