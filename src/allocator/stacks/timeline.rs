//! Memory over time, in a fixed number of points. When they run out, each pair becomes one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;

use crate::os::time::coarse_millis;

const POINTS: usize = 64;

#[derive(Zeroable)]
#[repr(C)]
pub struct SharedTimeline {
    millis_per_point: AtomicUsize,
    len: AtomicUsize,
    points: [AtomicUsize; POINTS],
}

impl SharedTimeline {
    pub fn clear(&self) {
        self.len.store(0, Relaxed);
    }

    pub fn read(&self) -> Timeline {
        Timeline {
            millis_per_point: self.millis_per_point.load(Relaxed) as u64,
            len: self.len.load(Relaxed),
            points: self.points.each_ref().map(|point| point.load(Relaxed)),
        }
    }
}

pub struct Timeline {
    millis_per_point: u64,
    len: usize,
    points: [usize; POINTS],
}

impl Timeline {
    pub fn points(&self) -> (u64, impl Iterator<Item = usize>) {
        let points = self.points.iter().copied().take(self.len);
        (self.millis_per_point, points)
    }
}

/// The writer's place on a timeline.
pub struct Clock {
    started: u64,
    millis_per_point: u64,
    len: usize,
    last_bytes: usize,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: coarse_millis(),
            millis_per_point: 1,
            len: 0,
            last_bytes: 0,
        }
    }

    pub fn plot(&mut self, timeline: &SharedTimeline, bytes: usize) {
        self.plot_at(
            timeline,
            coarse_millis().saturating_sub(self.started),
            bytes,
        );
    }

    fn plot_at(&mut self, timeline: &SharedTimeline, millis: u64, bytes: usize) {
        if millis >= self.len as u64 * self.millis_per_point {
            self.advance(timeline, millis);
        }
        let point = &timeline.points[self.len - 1];
        point.store(point.load(Relaxed).max(bytes), Relaxed);
        self.last_bytes = bytes;
    }

    /// Adds points, at the level last seen, until one covers `millis`.
    #[cold]
    fn advance(&mut self, timeline: &SharedTimeline, millis: u64) {
        let points = &timeline.points;
        while millis >= self.len as u64 * self.millis_per_point {
            if self.len == POINTS {
                for (merged, pair) in points.iter().zip(points.chunks(2)) {
                    merged.store(pair[0].load(Relaxed).max(pair[1].load(Relaxed)), Relaxed);
                }
                self.len /= 2;
                self.millis_per_point *= 2;
            }
            points[self.len].store(self.last_bytes, Relaxed);
            self.len += 1;
        }
        timeline.len.store(self.len, Relaxed);
        let millis_per_point = self.millis_per_point as usize;
        timeline.millis_per_point.store(millis_per_point, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_spike_and_its_plateau() {
        let (shared, mut clock) = (SharedTimeline::zeroed(), Clock::start());
        for (millis, bytes) in [(0, 1), (40, 900), (41, 5), (1000, 7)] {
            clock.plot_at(&shared, millis, bytes);
        }
        let timeline = shared.read();
        let (millis_per_point, points) = timeline.points();
        assert_eq!(millis_per_point, 16);
        let expected = [&[1, 1, 900][..], &[5; 59], &[7]].concat();
        assert_eq!(Vec::from_iter(points), expected);
    }
}
