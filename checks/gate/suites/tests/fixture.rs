use std::sync::LazyLock;

static TABLE: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| suites::blocks(48 * suites::MIB));

suites::tests!(TABLE.len(); in_rust in_malloc on_a_thread in_a_child);
