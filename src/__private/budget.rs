//! Turns in the shared budget.

pub use crate::testing::budget::{
    Denied, Holder, Request, SOURCE_VARIABLE, Share, Ticket, acquire, enclosing_tokens, folder,
    holders, labels, limit, limit_source,
};
