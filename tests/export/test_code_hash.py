import shutil
import subprocess
import sys
from pathlib import Path

from export.code_hash import ROOT, code_files, code_sha256


def test_every_module_that_a_build_loads_is_hashed():
    code = "import sys, export.build\nfor x in list(sys.modules.values()): print(getattr(x, '__file__', ''))"
    loaded = set(map(Path, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()))
    ours = {path for path in loaded if path.is_relative_to(ROOT) and not path.is_relative_to(sys.prefix)}
    assert len(ours) > 50 and ours <= set(code_files())


def test_a_module_that_is_changed_moved_or_added_at_any_depth_changes_the_hash(tmp_path):
    shutil.copytree(ROOT / "export", tmp_path / "export")
    module, deep = tmp_path / "export" / "forms" / "table.py", tmp_path / "export" / "new" / "deeper" / "table.py"
    deep.parent.mkdir(parents=True)
    hashes = set()
    for change in (lambda: None, lambda: module.write_text("changed"), lambda: module.rename(deep), module.touch):
        change()
        hashes.add(code_sha256.__wrapped__(tmp_path))
    assert len(hashes) == 4
