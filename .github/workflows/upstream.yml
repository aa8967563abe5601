name: lm-eval main

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: git clone --depth 1 https://github.com/EleutherAI/lm-evaluation-harness "$RUNNER_TEMP/lm-eval"
      - run: scripts/setup '[dev]'
      - name: Install the dependencies of lm-eval's main
        run: .venv/bin/python -m pip install --quiet "$RUNNER_TEMP/lm-eval[api,hf]"
      - run: .ci/test-upstream "$RUNNER_TEMP/lm-eval"
