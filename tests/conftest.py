import vlaprobe.scenes  # noqa: F401 - before any test imports MuJoCo; see that module
