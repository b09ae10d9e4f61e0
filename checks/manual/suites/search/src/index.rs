#[derive(Default)]
pub struct Index(Vec<Vec<u8>>);

impl Index {
    pub fn insert(&mut self, mib: usize) {
        self.0.push(vec![1; mib << 20]);
    }
}
