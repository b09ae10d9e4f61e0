use std::sync::LazyLock;

pub static MODEL: LazyLock<Vec<u8>> = LazyLock::new(load);

fn load() -> Vec<u8> {
    vec![1; 30 << 20]
}
