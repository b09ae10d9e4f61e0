//! Verified copy tests.
