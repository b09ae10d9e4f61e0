use crate::os::lock::Lock;
use crate::{Guarded, race};

fn increment(lock: &Lock<Guarded>) {
    lock.with(|number| number.increment());
}

#[test]
fn sections_exclude_each_other_and_see_earlier_ones() {
    fn twice(lock: &Lock<Guarded>) {
        increment(lock);
        increment(lock);
    }
    race(Lock::default, &[twice, twice], |lock| {
        assert_eq!(lock.with(|number| number.get()), 4);
    });
}
