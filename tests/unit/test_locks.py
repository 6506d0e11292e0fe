import subprocess
import sys


def test_a_process_without_standard_streams_is_told_that_it_has_its_lock(tmp_path):
    program = f"""if True:
        import os, pathlib
        from gridmill.link.locks import take_lock
        os.closerange(0, 3)
        os._exit(0 if take_lock(pathlib.Path({str(tmp_path / "lock")!r})) > 2 else 1)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
