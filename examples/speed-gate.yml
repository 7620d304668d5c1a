# Copy this to .github/workflows/, and change the two lines that are marked.
name: Training speed

# Never pull_request_target, with which a fork's code would run with your secrets.
on: pull_request

permissions:
  contents: read

concurrency:
  group: training-speed-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      # HEAD is the pull request merged into its base, and HEAD^1 is that base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt # Change: it must install bench and your packages.
      - name: Measure
        # Without these, the speed of a model on the CPU differs much from one process to the next.
        env:
          MALLOC_TRIM_THRESHOLD_: "1000000000"
          MALLOC_MMAP_THRESHOLD_: "32000000"
        run: |
          code=0
          python -m bench 'code.rev=HEAD^1,HEAD' sweep.fail_if_slower=5% sweep.budget=5m \
            -- python train.py || code=$? # Change: your training command.
          if [ "$code" != 2 ]; then
            python -m bench report --format md >> "$GITHUB_STEP_SUMMARY"
          fi
          if [ "$code" = 3 ]; then
            echo "::warning::bench cannot tell whether this is slower. See the job's summary."
            exit 0
          fi
          exit "$code"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: bench-sweeps
          path: outputs/sweeps
          if-no-files-found: ignore
