use std::time::Duration;

use tower_weir_core::Quota;
use tower_weir_core::internal::is_tighter;

#[test]
fn the_tighter_quota_has_less_left_or_else_resets_later() {
    let quota = |remaining, reset| {
        let [reset, window] = [reset, 60].map(Duration::from_secs);
        Quota { limit: 10, remaining, reset, window }
    };
    let others = [quota(3, 9), quota(2, 4), quota(2, 5), quota(2, 6), quota(1, 1)];
    let tighter = others.map(|other| is_tighter(&quota(2, 5), &other));
    assert_eq!(tighter, [true, true, false, false, false]);
}
