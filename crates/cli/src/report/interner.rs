//! Values that many tests have in common, each kept once.

use std::collections::HashSet;
use std::hash::Hash;
use std::rc::Rc;

use foldhash::fast::RandomState;

pub struct Interner<T>(HashSet<Rc<T>, RandomState>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn intern(&mut self, value: T) -> Rc<T> {
        self.0.get(&value).cloned().unwrap_or_else(|| {
            let value = Rc::new(value);
            self.0.insert(Rc::clone(&value));
            value
        })
    }
}
