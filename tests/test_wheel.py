"""The wheel works away from the checkout, and so does an app that is installed with it."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

from tests.support.projects import REPOSITORY

JOBS = """
    import forj


    @forj.job("maths:double")
    def double(payload: int) -> int:
        return 2 * payload
"""


def test_the_wheel(shop, tmp_path, redis_server):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("forj_jobs-*.whl")
    pages = [str(p.relative_to(REPOSITORY)) for p in REPOSITORY.glob("forj/dashboard/[st]*/*")]
    assert {"forj/py.typed", *pages} <= set(zipfile.ZipFile(wheel).namelist())

    venv = tmp_path / "venv"
    python = venv / "bin" / "python"
    shop.run(sys.executable, "-m", "venv", "--without-pip", venv)
    shop.run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # The dependencies are borrowed. A plain path runs no .pth file, so the checkout stays hidden.
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(venv) in shop.run(python, "-c", "import forj; print(forj.__file__)").stdout

    shop.env["FORJ_PYTHON"] = str(python)
    shop.write({"shop/jobs.py": JOBS}).run(venv / "bin" / "forj", "generate")
    shop.app("job:dispatch", "maths:double", "--payload", "1")
    assert "maths:double succeeded" in shop.app("worker", "--burst").stderr

    shutil.move(shop.root / "shop", site_packages)
    installed = (python, "-m", "shop.wiring")
    assert "QUEUE_URL is required" in shop.run(*installed, "about", status=2).stderr
    shop.env["QUEUE_URL"] = redis_server.url
    assert "python -m shop.wiring worker --queue default" in shop.run(*installed, "about").stdout
    shop.run(*installed, "job:dispatch", "maths:double", "--payload", "1")
    assert "maths:double succeeded" in shop.run(*installed, "worker", "--burst").stderr
