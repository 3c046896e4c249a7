import sys

if sys.platform != "win32":
    collect_ignore = ["test_pipe.py"]
