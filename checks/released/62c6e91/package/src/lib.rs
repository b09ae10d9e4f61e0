//! A suite that knows nothing of hostalloc.
//!
//! ```
//! released::hold(1);
//! ```

use std::time::Duration;

/// Holds that many MiB and `GROWTH` more, for long enough to be seen.
pub fn hold(mebibytes: usize) {
    let growth = std::env::var("GROWTH").map_or(0, |growth| growth.parse().unwrap());
    let memory = std::hint::black_box(vec![1u8; (mebibytes + growth) << 20]);
    std::thread::sleep(Duration::from_millis(300));
    drop(memory);
}

#[test]
fn small() {}

#[test]
fn medium() {
    hold(60);
}

#[test]
fn never_fits() {
    unreachable!();
}

#[test]
#[ignore]
fn hog() {
    hold(150);
    std::thread::sleep(Duration::from_secs(1));
}

#[cfg(test)]
mod large {
    #[test]
    fn has_its_own_limit() {
        super::hold(100);
    }
}

#[cfg(test)]
mod crowd {
    use super::*;

    /// On their first attempt, the two hold their memory at the same time.
    fn meet(own: &str, other: &str) {
        let _memory = std::hint::black_box(vec![1u8; 60 << 20]);
        std::fs::write(own, "").unwrap();
        for _ in 0..300 {
            if std::path::Path::new(other).exists() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        std::thread::sleep(Duration::from_secs(1));
    }

    #[test]
    #[ignore]
    fn first() {
        meet("first", "second");
    }

    #[test]
    #[ignore]
    fn second() {
        meet("second", "first");
    }
}
