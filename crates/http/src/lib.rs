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
//! The items at the root are for users, and the layer crates re-export them. The modules are the
//! parts that layers are built from.

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod classify;
pub mod grpc;
pub mod hints;
pub mod refusal;

mod client_ip;
mod fields;
mod head;
mod key;
mod mode;
mod number;
mod paced;
mod quota_headers;
mod replay;

pub use client_ip::{AllowList, ClientIp};
pub use head::{RequestHead, ResponseHead};
pub use key::{ClientIpConfig, ExtractKey, Key, KeyConfig, host_label};
pub use mode::{Inbound, Outbound};
pub use paced::Paced;
pub use quota_headers::QuotaHeaders;
pub use refusal::{ProblemJson, TextBody, response as refusal_response};
pub use replay::ReplayBody;
