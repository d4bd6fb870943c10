# shellcheck shell=bash
# The project of the manual's examples, in which docs/out is a link to ~/other. Source common.sh first.

# Puts a fresh build, or PREVIEWEXEC_BIN, on PATH, and enters the project in a throwaway home.
enter_example_project() {
    local binary
    binary=${PREVIEWEXEC_BIN:-$(built previewexec build --workspace)}
    PATH=$(dirname "$binary"):$PATH
    HOME=$(mktemp -d)
    trap remove_example_project EXIT
    unset "${!XDG_@}"
    mkdir -p "$HOME/project/docs" "$HOME/other"
    echo original >"$HOME/other/config"
    ln -s ../../other "$HOME/project/docs/out"
    cd "$HOME/project" || exit
}

remove_example_project() { chmod -R u+rwX "$HOME" && rm -rf "$HOME"; }
