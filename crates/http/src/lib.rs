//! What tower-weir's layers know about HTTP and gRPC.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod head;
mod mode;
mod paced;

pub use head::{RequestHead, ResponseHead};
pub use mode::{Inbound, Outbound};
pub use paced::Paced;
