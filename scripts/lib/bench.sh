# shellcheck shell=bash
# Sourced by scripts/benchmark and scripts/soak.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# run_bench MODULE ARG...: runs a module of scripts/bench as an ordinary user, in a throwaway home, with
# a clean environment and the binary of --binary on PATH. PREVIEWEXEC_BENCH_DIR chooses the disk.
run_bench() {
    local module=$1 binary='' arguments=() as_user=() parent=$HOME/.cache
    shift
    local python=(PYTHONPATH="$repository/scripts:$repository/executor/python" /usr/bin/python3 -B -m "bench.$module")
    while (($#)); do
        case $1 in
        -h | --help) exec env "${python[@]}" --help ;;
        --binary=*) binary=${1#*=} ;;
        --binary) binary=${2:?--binary needs a path} && shift ;;
        *) arguments+=("$1") ;;
        esac
        shift
    done
    "$repository/scripts/setup" build "$module" >&2
    [[ $binary ]] || binary=$(built previewexec build --release --package previewexec)

    if is_root; then
        parent=/var/cache
        as_user=("$repository/scripts/unprivileged")
    fi
    local base=${PREVIEWEXEC_BENCH_DIR:-$parent}/previewexec-bench
    mkdir -p "$base/bin" "$base/home"
    base=$(realpath "$base")
    exec {lock}>"$base/lock"
    flock --nonblock "$lock" || die "another run is using $base"
    # A copy, so that a build meanwhile changes nothing.
    install "$binary" "$base/bin/previewexec"
    touch "$base/home/.throwaway"
    ! is_root || chown "$("${as_user[@]}" id -u)" "$base/home"

    local path
    path=$base/bin:$tools/bin:$(rustc --print sysroot)/bin:/usr/local/bin:/usr/bin:/bin
    "${as_user[@]}" env -i HOME="$base/home" PATH="$path" LANG=C.UTF-8 TERM=xterm \
        "${python[@]}" "${arguments[@]}" {lock}>&-
}
