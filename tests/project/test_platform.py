"""Calls that only Linux has stay in one module."""

import re

from support import ROOT

PLATFORM = ROOT / "evaluator/dataspace_evaluator/core/platform.py"
LINUX_ONLY = re.compile(
    r"""["']/(proc|sys)/|\bimport ctypes|\binotify_simple\b|\bru_maxrss\b"""
    r"|\bfcntl\.(ioctl|F_OFD_\w+|F_[SG]ET(LEASE|SIG|PIPE_SZ))"
    r"|\bos\.(O_PATH|O_TMPFILE|copy_file_range|eventfd|fdatasync|memfd_create|pidfd_open|pipe2"
    r"|posix_f\w+|sched_\w+|splice|unshare|waitid|\w+xattr)\b"
)


def test_only_the_platform_module_makes_them():
    sources = (
        path
        for top in ("bundler", "dataspace", "evaluator", "web")
        for path in (ROOT / top).rglob("*.py")
    )
    assert [path for path in sources if LINUX_ONLY.search(path.read_text())] == [PLATFORM]
