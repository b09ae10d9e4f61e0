//! The replacement for rocBLAS's host allocator.

use crate::toolchain::{Program, ROOT, Variables, cases, command, need, or_skip, succeeds};

static DROPIN: Program = Program::new(
    "dropin",
    "tests/clients/programs/dropin.cpp dropin/host_alloc.cpp -lhostalloc_c",
);

const TINY_LIMIT: (&str, &str) = ("ROCBLAS_CLIENT_RAM_GB_LIMIT", "0.0625");

cases! { DROPIN:
    keeps_the_interface [];
    frees_unknown_pointers_when_asked [];
    leaves_no_stray_records [];
    small_requests_stop_at_the_limit [("HOSTALLOC_LIMIT", "8MiB"), ("HOSTALLOC_THRESHOLD", "0")];
    racing_threads_cannot_all_pass [("ROCBLAS_CLIENT_RAM_GB_LIMIT", "0.5")];
    untouched_blocks_use_up_headroom [("HOSTALLOC_THRESHOLD", "1MiB")];
    checks_start_no_process [];
    refuses_overflow [];
    every_thread_sees_the_fill [("ROCBLAS_CLIENT_ALLOC_FILL_HEX_BYTE", "a5")];
}

#[test]
fn checks_only_above_100_mib_unless_told_otherwise() {
    let expected: [(Variables, &str); 5] = [
        (&[], "111 111 "),
        (&[TINY_LIMIT], "111 000 "),
        (&[("HIPBLAS_CLIENT_RAM_GB_LIMIT", "0.0625")], "111 000 "),
        (&[TINY_LIMIT, ("HOSTALLOC_THRESHOLD", "1MiB")], "000 000 "),
        (
            &[TINY_LIMIT, ("ROCBLAS_CLIENT_NO_ALLOC_CHECK", "")],
            "111 111 ",
        ),
    ];
    for (variables, passes) in expected {
        let printed = succeeds(&mut or_skip!(
            DROPIN.case("probes_the_threshold", variables)
        ));
        assert_eq!(printed.stdout, passes, "{variables:?}");
        let lines = printed.stderr.matches("hostalloc: refused 100.0 MiB");
        assert_eq!(lines.count(), passes.matches('0').count());
    }
}

#[test]
fn a_bench_build_checks_nothing() {
    static BENCH: Program = Program::new(
        "dropin-bench",
        "-DROCBLAS_BENCH tests/clients/programs/dropin.cpp dropin/host_alloc.cpp -lhostalloc_c",
    );
    let variables = [TINY_LIMIT, ("HOSTALLOC_THRESHOLD", "0")];
    let mut case = or_skip!(BENCH.case("probes_the_threshold", &variables));
    assert_eq!(succeeds(&mut case).stdout, "111 111 ");
}

#[test]
fn bytes_available_is_the_limit_or_else_free_memory() {
    let available = |variables| {
        let mut case = DROPIN.case("prints_bytes_available", variables)?;
        Some(succeeds(&mut case).stdout.parse::<usize>().unwrap())
    };
    assert_eq!(or_skip!(available(&[TINY_LIMIT])), 64 << 20);
    let total = hostalloc::__private::memory::total().unwrap();
    for variables in [
        &[][..],
        &[TINY_LIMIT, ("ROCBLAS_CLIENT_NO_ALLOC_CHECK", "1")],
    ] {
        assert!((65 << 20..total).contains(&or_skip!(available(variables))));
    }
}

#[test]
fn defines_the_mangled_names_that_rocblas_links_to() {
    or_skip!(need(&["c++"]));
    let compile = "-std=c++11 -Iinclude -S -o - dropin/host_alloc.cpp".split(' ');
    let assembly = succeeds(command("c++", &[]).current_dir(ROOT).args(compile)).stdout;
    for name in [
        "_Z20host_bytes_availablev",
        "_Z20host_bytes_allocatedv",
        "_Z13alloc_ptr_usePvm",
        "_Z12free_ptr_usePvb",
        "_Z12free_ptr_usePv",
        "_Z13host_mem_safem",
        "_Z11host_mallocm",
        "_Z11host_callocmm",
        "_Z9host_freePv",
    ] {
        assert!(assembly.contains(&format!("\n{name}:")), "{name}");
    }
}
