# shellcheck shell=bash
# Sourced by every script: where things are, and how to build them.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
# What scripts/setup installs without root. The tests find programs in its bin/.
tools=$repository/target/tools
PATH=$tools/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin
[[ ! -d $tools/rust ]] || PATH=$tools/rust/bin:$PATH

say() { printf '%s\n' "${0##*/}: $*" >&2; }
die() { say "$@" && exit 1; }
has() { command -v "$1" >/dev/null; }
is_root() { ((EUID == 0)); }

# built NAME CARGO-ARGS...: builds, and prints the path of the executable called NAME.
built() {
    local name=$1
    shift
    (cd "$repository" && cargo "$@" --locked --message-format=json-render-diagnostics) |
        sed -n "s/.*\"name\":\"$name\",.*\"executable\":\"\([^\"]*\)\".*/\1/p" | grep .
}

# Sets $suite to the end-to-end test binary, and PREVIEWEXEC_BIN to the fresh build unless it is set.
build_suite() {
    local binary
    # With the tests' features, so that nothing is compiled twice.
    binary=$(built previewexec build --workspace --bins --test suite)
    export PREVIEWEXEC_BIN=${PREVIEWEXEC_BIN:-$binary}
    # shellcheck disable=SC2034
    suite=$(built suite test --workspace --test suite --no-run)
}

# Runs a command as the current user and, for root, again as an ordinary one.
as_each_user() {
    local status=0
    # A job in the background ignores SIGINT, which the tests send.
    set -- env --default-signal=HUP,INT,QUIT "$@"
    say "as user $EUID"
    "$@" || status=$?
    if is_root; then
        say "as an unprivileged user"
        "$repository/scripts/unprivileged" "$@" || status=$?
    fi
    return "$status"
}
