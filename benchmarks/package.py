"""Does the package work once installed? Needs Linux's `unshare`, and takes about 8 minutes.

A wheel and a git URL of the last commit each go into a new environment outside the checkout, which
then runs the README's first program with its install folder mounted read-only.
"""

import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TORCH = re.search(r"torch==\S+", (ROOT / "Makefile").read_text("utf-8"))[0]
PROGRAM = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
READ_ONLY = 'mount --bind -o ro "$1" "$1" && test ! -w "$1" && exec "$1/bin/python" -c "$2"'


def try_install(requirement: str, folder: Path, has_cache: bool) -> None:
    environment = folder / "environment"
    venv.create(environment, with_pip=True)
    pip = [environment / "bin" / "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, TORCH, requirement], check=True, cwd=folder)
    cache = folder / "cache" if has_cache else environment / "cache"
    subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", READ_ONLY, "-", environment, PROGRAM],
        check=True,
        cwd=folder,
        env={"PATH": os.environ["PATH"], "XDG_CACHE_HOME": str(cache)},
    )
    assert (folder / "lander.safetensors").exists()
    assert any(cache.rglob("*.nbi")) == has_cache


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, url = Path(name), f"git+file://localhost{ROOT}"  # older pips need the host
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, url]
        subprocess.run(build, check=True)
        (wheel,) = scratch.glob("*.whl")
        try_install(f"{wheel}[examples]", scratch / "wheel", has_cache=True)
        try_install(f"rlcore[examples] @ {url}", scratch / "git", has_cache=False)


if __name__ == "__main__":
    main()
