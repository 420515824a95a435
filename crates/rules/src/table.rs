//! The rules in force. A reload replaces the table whole, so a request sees one set or the other.

use smallvec::SmallVec;
use tower_weir_core::ConfigError;
use tower_weir_http::RequestHead;

use crate::chain::Charge;
use crate::config::{RuleLimit, RulesConfig};
use crate::hooks::Hooks;
use crate::limits::{Change, Limits, SlotLayer};
use crate::matching::Matcher;
use crate::validate::{Positions, in_rule, validate};

pub(crate) struct Table<R> {
    pub(crate) config: RulesConfig,
    matcher: Matcher,
    positions: Positions,
    rules: Vec<Rule<R>>,
}

struct Rule<R> {
    own: Limits<R>,
    /// The position of the rule whose rate limit it is charged to, which may be its own.
    charged_to: usize,
    cost: u32,
    /// Of several rules' limits on concurrency, the one that ranks lowest applies.
    concurrency_rank: (bool, u32),
}

impl<R: Clone> Table<R> {
    /// The table for `config`, and the changes that put it in force. `old` is not changed.
    pub(crate) fn new(
        config: RulesConfig,
        hooks: &Hooks,
        on_reject: &R,
        old: Option<&Self>,
    ) -> Result<(Self, Vec<Change>), ConfigError> {
        let (matcher, positions) = validate(&config)?;
        hooks.check(&config)?;
        let (mut rules, mut changes) = (Vec::new(), Vec::new());
        for (position, rule) in config.rules.iter().enumerate() {
            let own = Limits::new(rule, config.key.as_ref(), hooks, on_reject);
            let mut own = own.map_err(in_rule(rule))?;
            if let Some(old) = old.and_then(|old| old.owned_by(&rule.name)) {
                own.take_over(old, &mut changes).map_err(in_rule(rule))?;
            }
            let charged_to = match &rule.limit {
                Some(RuleLimit::Shared(owner)) => positions[owner],
                _ => position,
            };
            let slots = rule.concurrency.as_ref().and_then(|limit| limit.max_in_flight);
            let concurrency_rank = (rule.observe_only, slots.unwrap_or(u32::MAX));
            rules.push(Rule { own, charged_to, cost: rule.cost.unwrap_or(1), concurrency_rank });
        }
        Ok((Self { config, matcher, positions, rules }, changes))
    }
}

impl<R> Table<R> {
    fn owned_by(&self, name: &str) -> Option<&Limits<R>> {
        Some(&self.rules[*self.positions.get(name)?].own)
    }

    /// The limits that the named rule owns, and those of the rule that it is charged to.
    pub(crate) fn named(&self, name: &str) -> Option<(&Limits<R>, &Limits<R>)> {
        let rule = &self.rules[*self.positions.get(name)?];
        Some((&rule.own, &self.rules[rule.charged_to].own))
    }

    /// The limits that `request` must pass. The charge of the earliest rule comes last.
    pub(crate) fn find(
        &self,
        request: &RequestHead<'_>,
    ) -> (Option<&SlotLayer<R>>, SmallVec<[Charge<R>; 2]>) {
        let matches = self.matcher.find(request);
        let rules = || matches.iter().map(|&position| &self.rules[position]);

        let mut charges = SmallVec::new();
        for (nth, rule) in rules().enumerate().rev() {
            // Rules that share a limit are charged to it once, at the highest of their costs.
            let sharing = |other: &&Rule<R>| other.charged_to == rule.charged_to;
            if let Some(limiter) = &self.rules[rule.charged_to].own.rate
                && !rules().take(nth).any(|other| sharing(&other))
            {
                let cost = rules().filter(sharing).map(|rule| rule.cost).max();
                charges.push((limiter.local_clone(), cost.unwrap_or(rule.cost)));
            }
        }
        let limited = rules().filter(|rule| rule.own.concurrency.is_some());
        let tightest = limited.min_by_key(|rule| rule.concurrency_rank);
        (tightest.and_then(|rule| rule.own.concurrency.as_ref()), charges)
    }
}
