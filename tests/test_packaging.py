import subprocess
import sys
import zipfile
from pathlib import Path

from tools import assets

ROOT = Path(__file__).parent.parent


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert "tokentree/py.typed" in zipfile.ZipFile(wheel).namelist()
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel], check=True)
    model = f"t.load({str(assets.gguf(assets.SMALL))!r})"
    program = f"import tokentree as t; print(t.__file__, {model}.generate('import nump', max_tokens=1).text)"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "site", capture_output=True, text=True)
    assert done.stdout.split() == [str(tmp_path / "site/tokentree/__init__.py"), "y"]
