#!/bin/sh
# Installs the libraries, headers, drop-in, CMake package and pkg-config file. The result can be moved.
set -eu

usage="usage: install.sh PREFIX [FOLDER_OF_BUILT_LIBRARIES]"
case ${1-} in
-h | --help) echo "$usage" && exit ;;
'' | -*) echo "$usage" >&2 && exit 2 ;;
esac

here=$(dirname -- "$0")
prefix=$1
built=${2:-${CARGO_TARGET_DIR:-$here/../../target}/release}

for library in libhostalloc_c.so libhostalloc_c.a; do
    if [ ! -f "$built/$library" ]; then
        echo "install.sh: $built has no $library; run: cargo build --release -p hostalloc-capi" >&2
        exit 1
    fi
done

put() {
    folder=$prefix/$1
    shift
    mkdir -p -- "$folder"
    install -m 644 -- "$@" "$folder"
}

put lib "$built/libhostalloc_c.so" "$built/libhostalloc_c.a"
put lib/cmake/hostalloc "$here"/package/*.cmake
put lib/pkgconfig "$here/package/hostalloc.pc"
put include "$here"/include/*
put share/hostalloc/dropin "$here"/dropin/*
