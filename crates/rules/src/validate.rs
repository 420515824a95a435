//! Whether a set of rules makes sense. Each limit checks its own settings when it is built.

use foldhash::HashMap;
use tower_weir_core::ConfigError;
use tower_weir_core::internal::{ensure, within};
use tower_weir_limiter::LimiterConfig;

use crate::config::{RuleConfig, RuleLimit, RulesConfig};
use crate::matching::{Condition, Matcher};

/// The position of each rule, by name.
pub(crate) type Positions = HashMap<String, usize>;

pub(crate) fn validate(config: &RulesConfig) -> Result<(Matcher, Positions), ConfigError> {
    let (rules, mut positions) = (&config.rules, Positions::default());
    for (position, rule) in rules.iter().enumerate() {
        let is_name = (1..=64).contains(&rule.name.chars().count())
            && rule.name.trim() == rule.name
            && !rule.name.contains(char::is_control);
        let is_new = positions.insert(rule.name.clone(), position).is_none();
        ensure(
            is_name,
            "name",
            &rule.name,
            "1 to 64 characters on one line, with no space at either end",
        )
        .and(ensure(is_new, "name", &rule.name, "one that no other rule has"))
        .map_err(within(format!("rules[{position}]")))?;
    }
    let mut matcher = Matcher::default();
    for rule in rules {
        let named = |name: &str| positions.get(name).map(|&position| &rules[position]);
        let condition = check(rule, named).and_then(|()| Condition::new(rule));
        let takers = matcher.push(&condition.map_err(in_rule(rule))?).err();
        if let Some(takers) = takers {
            return Err(never_matches(rule, takers.into_iter().map(|taker| &*rules[taker].name)));
        }
    }
    Ok((matcher, positions))
}

pub(crate) fn in_rule(rule: &RuleConfig) -> impl Fn(ConfigError) -> ConfigError {
    within(format!("rules.{}", rule.name))
}

fn never_matches<'a>(rule: &RuleConfig, takers: impl Iterator<Item = &'a str>) -> ConfigError {
    let takers = Vec::from_iter(takers.map(|name| format!("{name:?}"))).join(" and ");
    ConfigError::new(
        "rules",
        format_args!("in an order in which {:?} can never match", rule.name),
        format!("in one that puts it ahead of {takers}, as the first match applies"),
    )
}

fn check<'a>(
    rule: &RuleConfig,
    named: impl Fn(&str) -> Option<&'a RuleConfig>,
) -> Result<(), ConfigError> {
    let left_out = |is_set: bool, setting, why: &str| {
        ensure(!is_set, setting, format_args!("set"), format!("left out {why}"))
    };
    let (has_limit, has_concurrency) = (rule.limit.is_some(), rule.concurrency.is_some());
    if rule.exempt {
        left_out(has_limit, "limit", "beside `exempt`")?;
        left_out(has_concurrency, "concurrency", "beside `exempt`")?;
        left_out(rule.observe_only, "observe_only", "beside `exempt`, which rejects nothing")?;
    } else {
        let allowed = "set, unless the rule has `concurrency` or `exempt = true`";
        ensure(has_limit || has_concurrency, "limit", format_args!("missing"), allowed)?;
    }
    let counts = rule.own_limit().is_some() || has_concurrency;
    left_out(rule.key.is_some() && !counts, "key", "of a rule that has no limit of its own")?;
    left_out(rule.cost.is_some() && !has_limit, "cost", "of a rule that has no `limit`")?;

    let on_the_rule = "here, and set on the rule, so that later rules still apply";
    let observes = rule.own_limit().is_some_and(|limit| limit.observe_only);
    left_out(observes, "observe_only", on_the_rule).map_err(within("limit"))?;
    let observes = rule.concurrency.as_ref().is_some_and(|limit| limit.observe_only);
    left_out(observes, "observe_only", on_the_rule).map_err(within("concurrency"))?;

    let limit = match &rule.limit {
        None => return Ok(()),
        Some(RuleLimit::Own(limit)) => &**limit,
        Some(RuleLimit::Shared(name)) => {
            let allowed =
                "a limit such as { rate = \"5/min\" }, or the name of a rule that has one";
            let owner = named(name).and_then(|owner| Some((owner, owner.own_limit()?)));
            let (owner, limit) = owner.ok_or_else(|| ConfigError::new("limit", name, allowed))?;
            let allowed = format!("the same as on {name:?}, whose limit this rule shares");
            let is_alike = owner.observe_only == rule.observe_only;
            ensure(is_alike, "observe_only", rule.observe_only, allowed)?;
            limit
        }
    };
    rule.cost.map_or(Ok(()), |cost| check_cost(cost, limit))
}

/// A cost that callers at the limit's own rate could never pay would reject them for good.
fn check_cost(cost: u32, limit: &LimiterConfig) -> Result<(), ConfigError> {
    let further = limit.and.values().filter(|limit| !limit.every_call);
    let sizes = further.map(|limit| limit.burst.unwrap_or(limit.rate.count()));
    let most = sizes.fold(limit.burst.unwrap_or(limit.rate.count()), u32::min);
    let allowed = format!("from 1 to {most}, the most that its limit admits at once");
    // A limit of zero is the real mistake, and is reported when it is built.
    ensure(most == 0 || (1..=most).contains(&cost), "cost", cost, allowed)
}
