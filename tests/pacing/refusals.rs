//! A server that refuses, and says no more.

use tokio::time::sleep;
use tower_weir::Rate;

use crate::script::{Change, Stage, bucket, metronome, ms, once, secs, status};
use crate::server::{Kind, Says, script};

#[tokio::test(start_paused = true)]
async fn a_host_that_never_refuses_gets_the_whole_rate_and_no_events() {
    let stage = Stage::new(metronome(100), |now| status([200, 404, 500][now as usize % 3]));
    stage.press(secs(10) - ms(1)).await;
    assert_eq!([200, 404, 500].map(|code| stage.answered(code).len()).iter().sum::<usize>(), 1_000);
    assert_eq!((stage.changes(), stage.pace()), (vec![], None));
}

#[tokio::test(start_paused = true)]
async fn one_stray_refusal_costs_under_two_in_a_hundred_and_is_then_forgotten() {
    for (rate, seconds) in [(1, 1_000), (50, 20), (500, 10)] {
        for limiter in [metronome(rate), bucket(rate, 5)] {
            let stage = Stage::new(limiter, once(seconds * 100, status(429)));
            stage.press(secs(seconds)).await;
            let share = stage.answered(200).len() as f64 / (u64::from(rate) * seconds) as f64;
            assert!(share > 0.98, "{share} of {rate}/s");
            assert_eq!((stage.answered(429).len(), stage.pace()), (1, None));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stray_refusal_of_a_client_that_is_mostly_idle_leaves_it_its_rate() {
    let stage = Stage::new(metronome(100), once(30_000, status(429)));
    for _ in 0..10 {
        stage.send("api", 1).await;
        sleep(secs(5)).await;
    }
    assert!(stage.send("api", 100).await < ms(1_100));
}

#[tokio::test(start_paused = true)]
async fn events_and_the_snapshot_follow_the_pace_down_and_up_again() {
    for limiter in [metronome(200), bucket(200, 20)] {
        let mut limited = script(Kind::Bucket, Says::Nothing, Rate::per_second(50));
        let script = move |now| if now < 10_000 { limited(now) } else { status(200) };
        let stage = Stage::new(limiter, script);
        stage.press(secs(10)).await;
        let (pace, changes) = (stage.pace().unwrap(), stage.changes());
        assert!((45.0..60.0).contains(&pace), "{pace}");
        assert!(matches!(changes[0], Change::Lowered(to) if to < 200.0));
        assert!([Change::Lowered(pace), Change::Raised(pace)].contains(changes.last().unwrap()));
        assert_eq!(stage.send("other", 3).await.as_millis() / 25, 0);

        stage.press(secs(20)).await;
        assert_eq!((stage.pace(), stage.changes().pop()), (None, Some(Change::Raised(200.0))));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_that_are_refused_together_count_as_one_objection() {
    let stage = Stage::new(bucket(100, 100), script(Kind::Fixed, Says::Wait, Rate::per_second(40)));
    stage.send("api", 100).await;
    let pace = stage.pace().unwrap();
    assert!((35.0..=40.0).contains(&pace), "{pace}");
}

#[tokio::test(start_paused = true)]
async fn the_pace_rises_only_while_calls_wait_and_is_forgotten_after_ten_idle_minutes() {
    let stage =
        Stage::new(metronome(1_000), script(Kind::Bucket, Says::Nothing, Rate::per_second(50)));
    stage.press(secs(10)).await;
    let pace = stage.pace().unwrap();
    for _ in 0..590 {
        sleep(secs(1)).await;
        stage.send("api", 1).await;
    }
    assert!(stage.pace().unwrap() < pace * 1.25);
    sleep(secs(10)).await;
    assert_eq!(stage.pace(), None);
}

#[tokio::test(start_paused = true)]
async fn a_spell_of_nothing_but_refusals_gets_few_requests_and_is_recovered_from() {
    let spell = 5_000..35_000;
    let script = move |now| status(if spell.contains(&now) { 429 } else { 200 });
    let stage = Stage::new(metronome(100), script);
    stage.press(secs(65)).await;
    assert!(stage.answered(429).len() < 40, "{}", stage.answered(429).len());
    assert_eq!(stage.pace(), None);
}

#[tokio::test(start_paused = true)]
async fn a_new_ceiling_holds_at_once_and_keeps_what_was_learned() {
    let stage =
        Stage::new(metronome(1_000), script(Kind::Bucket, Says::Nothing, Rate::per_second(50)));
    stage.press(secs(10)).await;
    let pace = stage.pace();
    stage.handle.set_rate(Rate::per_second(5_000)).unwrap();
    assert_eq!(stage.pace(), pace);

    stage.handle.set_rate(Rate::per_second(10)).unwrap();
    assert!(stage.send("api", 11).await >= secs(1));
    assert_eq!(stage.pace(), None);
}
