//! Input: `/proc/self/cgroup`, `|`, `/proc/self/mountinfo`. Any bound found must be a real one.

#![no_main]

const LEVELS: [(&str, usize); 3] = [("c g", 3000), ("c g/ci", 2000), ("c g/ci/job", 1000)];

libfuzzer_sys::fuzz_target!(
    init: {
        for (level, limit) in LEVELS {
            for file in ["memory.max", "memory.limit_in_bytes"] {
                fuzz::write(format!("{level}/{file}"), limit.to_string().as_bytes());
            }
        }
    },
    |input: &[u8]| {
        let text = String::from_utf8_lossy(input).replace("\\056", ".").replace("\\+56", ".");
        if text.matches("..").count() > fuzz::ROOT_DEPTH {
            return;
        }
        let [membership, mounts] = fuzz::split(input);
        fuzz::write("proc/self/cgroup", membership);
        fuzz::write("proc/self/mountinfo", mounts);
        for (free, total) in fuzz::cgroup_bounds() {
            assert!(free == total && LEVELS.iter().any(|&(_, limit)| limit == total));
        }
    }
);
