//! Says whose memory it is, and which lines took it.

pub mod symbols;
