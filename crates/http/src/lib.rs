//! What tower-weir's layers know about HTTP and gRPC.
//!
//! ```
//! use std::net::SocketAddr;
//! use tower_weir_http::{ClientIp, RequestHead};
//!
//! let request = http::Request::builder()
//!     .extension(SocketAddr::from(([10, 0, 0, 1], 4711)))
//!     .header("x-forwarded-for", "192.0.2.9, 203.0.113.7")
//!     .body(())?;
//! let client = ClientIp::behind(["10.0.0.0/8"])?.address(&RequestHead::from(&request));
//! assert_eq!(client, Some([203, 0, 113, 7].into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Applications depend on `tower-weir` or on a layer crate, which re-export these items.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod classify;
mod client_ip;
mod connect;
mod fields;
mod grpc;
mod head;
mod hints;
mod key;
#[allow(missing_docs, reason = "its internal items are documented where names fall short")]
mod mode;
mod number;
mod outcome;
mod quota_headers;
mod rejection;
mod replay;
mod server_name;

pub use client_ip::{AllowList, ClientIp};
pub use head::{Attempt, RequestHead, ResponseHead};
pub use key::{ExtractKey, Key};
pub use mode::{Inbound, Outbound};
pub use rejection::{ProblemJson, TextBody, response as refusal_response};
pub use replay::ReplayBody;

/// The parts that tower-weir's own crates are built from. Any release may change them.
#[doc(hidden)]
pub mod internal {
    pub use crate::head::attempt;
    pub use crate::key::host_label;
    pub use crate::key::naming::KeyIds;
    pub use crate::mode::{Hooks, HttpMode, Paced, RateBy};
    pub use crate::outcome::{GrpcRule, of_error as outcome_of_error};
    pub use crate::quota_headers::write_quota;
    pub use crate::replay::Rewind;
    pub use crate::server_name::server_names;

    pub mod classify {
        pub use crate::classify::*;
    }

    pub mod grpc {
        pub use crate::grpc::*;
    }

    pub mod hints {
        pub use crate::hints::*;
    }
}
