use super::*;
use crate::pace::episode::Episode;

fn episode(refusals: &[Refusal]) -> Episode {
    let mut episode = Episode::new(0, refusals[0]);
    refusals.iter().for_each(|refusal| episode.add(*refusal));
    episode
}

#[test]
fn refusals_are_ordered_by_when_their_calls_left_whenever_they_are_heard() {
    for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        let refusals = [refusal(100, 10), refusal(130, 13), refusal(190, 19)];
        let episode = episode(&order.map(|nth| Refusal { cost: 2, ..refusals[nth] }));
        assert_eq!((episode.calls, episode.span(), episode.accepted()), (3, 90 * MS, 5));
        assert_eq!([4, 11].map(|sent| episode.clean_since(mark(0, sent))), [Some(6), None]);
        assert_eq!(episode.accepted_since(mark(40, 4)), 11);
        assert_eq!(episode.pace_since(mark(40, 4), 70 * MS), gap(20));
    }
}

#[test]
fn a_call_that_took_the_last_of_the_quota_was_accepted() {
    assert_eq!(episode(&[Refusal { served: true, ..refusal(100, 10) }]).accepted(), 1);
}
