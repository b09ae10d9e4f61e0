//! Twice a hundred tests with a limit, of which one runs away.

macro_rules! modest {
    ($($group:ident)*) => {$(
        mod $group {
            modest!(@ a b c d e f g h i j k);
        }
    )*};
    (@ $($name:ident)*) => {$(
        #[hostalloc::test(limit = "16MiB")]
        fn $name() {
            assert_eq!(crate::zeros(4).len(), 4 * crate::MIB);
        }
    )*};
}

mod modest {
    modest!(a b c d e f g h i);
}

#[hostalloc::test(limit = "16MiB")]
fn runaway_vec() {
    let mut held = Vec::new();
    loop {
        held.push(crate::zeros(3));
    }
}

#[hostalloc::test(limit = "16MiB")]
fn runaway_nodes() {
    let grow = || loop {
        std::hint::black_box(Box::leak(Box::new([0u8; 48])));
    };
    std::thread::spawn(grow).join().unwrap();
}
