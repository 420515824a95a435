//! Slots whose number follows the backend's capacity.

mod backend;
mod controller;
mod fairness;
mod in_flight;
mod lag;
mod probe;
mod room;
mod slots;
mod window;

pub(crate) use self::controller::End;
pub(crate) use self::fairness::Class;
pub(crate) use self::slots::{Adaptive, Started};
