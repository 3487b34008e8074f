import signal

import vlaprobe.scenes  # noqa: F401 - before any test imports MuJoCo; see that module

# A shell's background job ignores Ctrl-C, and so would the commands that tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
