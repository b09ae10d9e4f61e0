//! Tests that pass, fail and skip on purpose, each in the module named for its outcome under
//! `HOSTALLOC_LIMIT=256MiB`. `tests/outcomes.rs` runs them.

mod fails;
mod hundred;
mod passes;
mod skips;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

const MIB: usize = 1 << 20;

fn zeros(mib: usize) -> Vec<u8> {
    std::hint::black_box(vec![0; mib * MIB])
}

#[hostalloc::test(isolate)]
#[ignore = "sleeps until it is killed"]
fn sleeps() {
    println!("child {}", std::process::id());
    std::thread::sleep(std::time::Duration::from_secs(120));
}

#[test]
#[ignore = "stands for a rebuild during the run"]
fn deletes_its_binary() {
    std::env::var_os("DELETE_THE_BINARY").expect("only `outcomes` runs this");
    std::fs::remove_file(std::env::current_exe().unwrap()).unwrap();
}
