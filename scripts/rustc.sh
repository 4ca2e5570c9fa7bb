#!/usr/bin/env bash
# Cargo runs this in place of rustc, because it has no flags for one binary alone. Release builds keep
# their hot code together. Every replica has a handler, so that one is static too: it then runs in any
# image, starts sooner and takes less memory. A cross build, or one with a linker of your choice, is
# left as it is.
if [[ -z ${CARGO_BIN_NAME:-} || $OSTYPE != linux-gnu* ||
    $* == *--target\ * || $* == *linker=* || $* == *fuse-ld* ]]; then
    exec "$@"
fi
layout=()
[[ $* != *opt-level=3* ]] || layout+=(-C "link-arg=-T$CARGO_MANIFEST_DIR/hot.ld")
# The relocations are all read at the start. Packing spares 400 KiB, and glibc unpacks them since 2.36.
if [[ $(getconf GNU_LIBC_VERSION) =~ ^glibc\ 2\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 36)); then
    layout+=(-C "link-arg=-Wl,-z,pack-relative-relocs")
fi
if [[ $CARGO_BIN_NAME != qfaas-handler ||
    $(cc -print-file-name=libc.a) != /* || $(cc -print-file-name=libstdc++.a) != /* ]]; then
    exec "$@" "${layout[@]}"
fi
static=("${layout[@]}" -C target-feature=+crt-static)
if [[ $* == *opt-level=3* ]]; then
    exec "$@" "${static[@]}"
fi
if [[ $* != *--emit=dep-info,link* || " $* " == *" --test "* ]]; then
    exec "$@"
fi

# The debug handler stays dynamic, since tests preload a library into it. Those that need an empty
# root file system get a static copy, qfaas-handler-static.
"$@" || exit
copy=()
while (($#)); do
    case $1 in
    --out-dir) shift && output=$1/../qfaas-handler-static ;;
    --emit=* | --json=* | --error-format=*) ;;
    extra-filename=*) unset 'copy[-1]' ;;
    incremental=*) copy+=("$1/static") ;;
    *) copy+=("$1") ;;
    esac
    shift
done
exec "${copy[@]}" "${static[@]}" --cap-lints allow -o "$output"
