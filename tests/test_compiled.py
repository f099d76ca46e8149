import shutil
import subprocess
import sys
from pathlib import Path

import fvagents

INNER = "from fvagents.compiled import inline\n\n@inline\ndef inner():\n    return {}\n"
OUTER = """from fvagents.compiled import jit
from fvagents.inner import inner

@jit
def outer():
    return inner()
"""


def test_the_disk_cache_is_used_until_a_called_file_changes(tmp_path):
    package = tmp_path / "fvagents"
    package.mkdir()
    shutil.copy(Path(fvagents.__file__).with_name("compiled.py"), package)
    (package / "__init__.py").touch()
    (package / "outer.py").write_text(OUTER)

    def result_and_cache_hits(value):
        (package / "inner.py").write_text(INNER.format(value))
        program = "from fvagents.outer import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).split()

    assert [result_and_cache_hits(value) for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
