//! The header fields that servers use, as tables. Supporting another provider means adding a row.

use std::time::Duration;

use tower_weir_core::internal::Unit;

/// Every field that may hold a hint starts with one of these, so other lines are skipped unread.
const PREFIXES: [&str; 13] = [
    "anthropic-ratelimit-",
    "grpc-",
    "ratelimit",
    "retry-after",
    "stripe-rate-limited-reason",
    "stripe-should-retry",
    "x-amz-retry-after",
    "x-hubspot-ratelimit-",
    "x-ms-retry-after-ms",
    "x-rate-limit-",
    "x-ratelimit-",
    "x-shopify-shop-api-call-limit",
    "x-should-retry",
];

/// Waits in milliseconds, from OpenAI, Azure and AWS. They are preferred to `Retry-After`.
pub(super) const WAIT_MILLIS: [&str; 3] =
    ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

/// `true` or `false`, from OpenAI, Anthropic and Stripe.
pub(super) const SHOULD_RETRY: [&str; 2] = ["x-should-retry", "stripe-should-retry"];

/// The name of the quota that a call counted against, from GitHub and Discord.
pub(super) const RESOURCE: [&str; 2] = ["x-ratelimit-resource", "x-ratelimit-bucket"];

/// Values by which Discord says that a limit covers the whole host, not the named resource.
pub(super) const WHOLE_HOST: [(&str, &str); 2] =
    [("x-ratelimit-global", "true"), ("x-ratelimit-scope", "global")];

/// `used/limit`, from Shopify.
pub(super) const USED_OF_LIMIT: &str = "x-shopify-shop-api-call-limit";

/// Stripe adds this to each 429 that is about rate. Its other 429s are lock timeouts.
pub(super) const THROTTLE_REASON: &str = "stripe-rate-limited-reason";

/// Answers that mean something other than rate, unless they carry [`THROTTLE_REASON`].
pub(super) const NOT_ABOUT_RATE: [(&str, &str); 3] = [
    ("x-should-retry", "false"),
    ("stripe-should-retry", "false"),
    ("stripe-should-retry", "true"),
];

/// How gRPC libraries word a `RESOURCE_EXHAUSTED` that means "too large".
pub(super) const OVERSIZED: [&str; 6] = [
    "larger than max",                             // Go, C core, Node
    "message exceeds maximum size",                // Java
    "exceeds the maximum configured message size", // .NET
    "larger than configured max",                  // Connect
    "exceeded while decompressing",                // tonic
    "more than 4GB",                               // tonic
];

/// One quota that is advertised in separate fields.
pub(super) struct Family {
    pub(super) unit: Unit,
    pub(super) limit: &'static str,
    pub(super) remaining: &'static str,
    /// In order of preference.
    pub(super) reset: &'static [&'static str],
    /// The quota refills all the while, and its reset is the time until it is whole.
    pub(super) until_whole: bool,
    pub(super) window: Window,
}

/// Where the period of a family's limit comes from, when no `w` parameter gives it.
pub(super) enum Window {
    Unstated,
    /// This field holds it, in milliseconds.
    Millis(&'static str),
    /// It is always this long in a response that has this field.
    Implied(&'static str, Duration),
}

/// `limit`, `remaining` and `reset`, each between a prefix and a suffix.
macro_rules! family {
    ($prefix:literal, $suffix:literal) => {
        Family {
            unit: Unit::Requests,
            limit: concat!($prefix, "limit", $suffix),
            remaining: concat!($prefix, "remaining", $suffix),
            reset: &[concat!($prefix, "reset", $suffix)],
            until_whole: false,
            window: Window::Unstated,
        }
    };
    ($prefix:literal, $suffix:literal, refills $unit:ident) => {
        Family { unit: Unit::$unit, until_whole: true, ..family!($prefix, $suffix) }
    };
}

pub(super) const FAMILIES: &[Family] = &[
    // GitHub and most others. Discord adds a relative reset, which needs no clock.
    Family {
        reset: &["x-ratelimit-reset-after", "x-ratelimit-reset"],
        ..family!("x-ratelimit-", "")
    },
    // Twitter and Okta.
    family!("x-rate-limit-", ""),
    // The IETF's drafts up to 6, and Docker Hub. GitLab scales its limit to a minute.
    Family {
        window: Window::Implied("ratelimit-observed", Duration::from_secs(60)),
        ..family!("ratelimit-", "")
    },
    // OpenAI, and Azure's second spelling.
    family!("x-ratelimit-", "-requests", refills Requests),
    family!("x-ratelimit-", "-tokens", refills Tokens),
    family!("x-rate-limit-", "-requests", refills Requests),
    family!("x-rate-limit-", "-tokens", refills Tokens),
    // Anthropic.
    family!("anthropic-ratelimit-requests-", "", refills Requests),
    family!("anthropic-ratelimit-tokens-", "", refills Tokens),
    family!("anthropic-ratelimit-input-tokens-", "", refills InputTokens),
    family!("anthropic-ratelimit-output-tokens-", "", refills OutputTokens),
    // HubSpot.
    Family {
        limit: "x-hubspot-ratelimit-max",
        window: Window::Millis("x-hubspot-ratelimit-interval-milliseconds"),
        ..family!("x-hubspot-ratelimit-", "")
    },
    Family {
        limit: "x-hubspot-ratelimit-daily",
        window: Window::Implied("x-hubspot-ratelimit-daily", Duration::from_secs(86_400)),
        ..family!("x-hubspot-ratelimit-daily-", "")
    },
];

/// Whether a field of this name may hold a hint.
#[inline]
pub(super) fn is_hint(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[test]
fn no_field_in_a_table_is_skipped() {
    let of_families = FAMILIES.iter().flat_map(|family| {
        let window = match family.window {
            Window::Unstated => None,
            Window::Millis(name) | Window::Implied(name, _) => Some(name),
        };
        [family.limit, family.remaining].into_iter().chain(family.reset.to_vec()).chain(window)
    });
    let with_values = WHOLE_HOST.iter().chain(&NOT_ABOUT_RATE).map(|(name, _)| *name);
    let others = [&WAIT_MILLIS[..], &SHOULD_RETRY, &RESOURCE, &[USED_OF_LIMIT, THROTTLE_REASON]];
    for name in of_families.chain(with_values).chain(others.concat()) {
        assert!(is_hint(name), "{name}");
    }
}
