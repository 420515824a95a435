//! A server that states a wait.

use tokio::time::sleep;

use crate::script::{Change, Stage, bucket, metronome, ms, once, secs, status};

#[tokio::test(start_paused = true)]
async fn a_wait_in_any_dialect_holds_that_host_and_no_other() {
    let date = "Tue, 03 Mar 2026 09:05:00 GMT";
    for (code, headers) in [
        (429, &[("retry-after", "5")][..]),
        (503, &[("retry-after", "5.0")]),
        (429, &[("retry-after-ms", "5000")]),
        (429, &[("retry-after", "Tue, 03 Mar 2026 09:05:05 GMT"), ("date", date)]),
        (200, &[("grpc-status", "8"), ("grpc-retry-pushback-ms", "5000")]),
    ] {
        for limiter in [metronome(100), bucket(100, 10)] {
            let answer = headers.iter().fold(status(code), |it, (name, to)| it.header(*name, *to));
            let stage = Stage::new(limiter, once(0, answer));
            stage.send("api", 1).await;
            assert_eq!(stage.changes()[0], Change::Paused(secs(5)), "{headers:?}");
            assert_eq!(stage.send("other", 1).await, ms(10));
            assert_eq!(stage.send("api", 1).await, secs(5), "{headers:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_capped() {
    for (limiter, cap) in [(metronome(100), 60), (metronome(100).max_pause(secs(7)), 7)] {
        let stage = Stage::new(limiter, once(0, status(429).header("retry-after", u64::MAX)));
        stage.send("api", 1).await;
        assert_eq!(stage.send("api", 1).await, secs(cap) + ms(10));
    }
}

#[tokio::test(start_paused = true)]
async fn junk_is_no_wait() {
    for junk in ["soon", "-5", "1e9", "Tue, 03 Mar 1970 09:05:00 GMT"] {
        let stage = Stage::new(metronome(100), once(0, status(429).header("retry-after", junk)));
        stage.send("api", 1).await;
        assert!(stage.send("api", 1).await < ms(20), "{junk}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_line_leaves_evenly_after_a_pause_although_the_bucket_has_filled() {
    for code in [429, 503] {
        let stage = Stage::new(bucket(10, 50), once(0, status(code).header("retry-after", 5)));
        stage.send("api", 1).await;
        stage.send("api", 50).await;
        let left = stage.answered(200);
        assert_eq!(left[0], 5_010);
        assert!(left.windows(2).all(|pair| (100..=106).contains(&(pair[1] - pair[0]))), "{left:?}");

        // Idle time after the pause earns a burst as usual.
        sleep(secs(10)).await;
        assert_eq!(stage.send("api", 50).await, ms(10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shorter_wait_does_not_end_a_longer_one() {
    let mut waits = [9, 2].into_iter();
    let script =
        move |_| waits.next().map_or(status(200), |it| status(503).header("retry-after", it));
    let stage = Stage::new(bucket(100, 10), script);
    stage.send("api", 2).await;
    stage.send("api", 1).await;
    assert_eq!(stage.answered(200), [9_010]);
}
