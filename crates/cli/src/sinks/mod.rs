//! Where events end: the records, and what people see.

mod complaint;
pub mod console;
pub mod records;
pub mod relay;
