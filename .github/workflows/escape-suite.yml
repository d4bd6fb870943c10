name: Symlink-escape suite

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  escapes:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    env:
      # The AppArmor profile names this path.
      PREVIEWEXEC_BIN: /usr/local/bin/previewexec
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build and install
        run: |
          scripts/setup build
          source scripts/lib/common.sh
          sudo install "$(built previewexec build --workspace)" "$PREVIEWEXEC_BIN"
      - name: Allow user namespaces to previewexec alone
        run: |
          previewexec doctor --apparmor-profile | sudo tee /etc/apparmor.d/previewexec
          sudo apparmor_parser --replace /etc/apparmor.d/previewexec
          previewexec doctor
      - name: Run the suite
        run: scripts/test-escapes
