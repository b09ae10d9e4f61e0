# Sourced by the checks of pytest, ctest, Go and Bazel. Each takes the command as its argument if that
# is already built, and then leaves out the project's own tests. It goes on in an empty folder.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
tools=${TOOLS:-$root/checks/target/harnesses}
if (($#)); then
    command=$(realpath "$1")
    runs_own_tests=false
else
    (cd "$root" && cargo build --quiet --workspace --lib --bins --example quickstart)
    command=$(cd "$root" && realpath "${CARGO_TARGET_DIR:-target}/debug/hostalloc")
    runs_own_tests=true
fi
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT
mkdir "$scratch"/{bin,work}
ln -s "$command" "$scratch/bin/hostalloc"
cd "$scratch/work"
unset "${!HOSTALLOC_@}"
export PATH=$scratch/bin:$PATH HOSTALLOC_SHARED_DIR=$scratch/shared

skip() {
    echo "SKIPPED: $*"
    exit 77
}

fail() {
    tail -n 40 "$scratch/said"
    echo "FAILED: $*"
    exit 1
}

# exits STATUS COMMAND...
exits() {
    local status=0
    "${@:2}" >"$scratch/said" 2>&1 || status=$?
    [[ $status == "$1" ]] || fail "${*:2} ended with $status, and not with $1"
    echo "ok: ${*:2}"
}

# The last command printed a line that matches each of these.
says() {
    for pattern; do
        grep -E -m1 -- "$pattern" "$scratch/said" || fail "nothing matches $pattern"
    done
}

# The first block in language $1 on the manual's page about other commands.
recipe() {
    awk -v heading="## $1" '$0 == heading { found = 1 } found && /^```/ { if (inside++) exit; next } inside' \
        "$root/docs/other-commands.md"
}

# Each case of a JUnit file, with what became of it.
cases() {
    python3 - "$1" <<'END' | sort
import sys, xml.etree.ElementTree as xml
for case in xml.parse(sys.argv[1]).iter("testcase"):
    ends = [part.tag for part in case if part.tag in ("failure", "error", "skipped")]
    print(case.get("classname"), case.get("name"), *ends)
END
}

# adds_only PATTERN BEFORE AFTER: the second JUnit file has the cases of the first, and one that matches.
adds_only() {
    diff <(cases "$2") <(cases "$3") | grep '^[<>]' >"$scratch/said" || true
    [[ $(wc -l <"$scratch/said") == 1 ]] || fail "$3 does not differ from $2 in exactly one case"
    says "^> .*$1"
}

has_same_cases() {
    [[ $(cases "$1" | wc -l) -gt 1 ]] || fail "$1 has no cases"
    diff <(cases "$1") <(cases "$2") >"$scratch/said" || fail "$2 differs from $1"
    echo "the same $(cases "$1" | wc -l) cases"
}

own_tests() {
    ! $runs_own_tests || (cd "$root" && cargo test --quiet --workspace --test runner -- "$1::")
}
