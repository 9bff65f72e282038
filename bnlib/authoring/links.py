"""The launch links and the install cell, which both depend on the repository's address."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

from bnlib.locations import ARCHIVE

BRANCH = "main"

_INSTALL = """\
# @title Run me first: gets the course's library where it is missing, as on Colab
import importlib.util

if importlib.util.find_spec("bnlib") is None:
{}
    importlib.invalidate_caches()"""

_FROM_REPOSITORY = """\
    import subprocess
    import sys

    # --no-deps leaves the packages that are already here, such as torch, as they are.
    source = "git+{}"
    subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", source])"""

_FROM_ARCHIVE = f"""\
    import glob
    import shutil
    import sys
    import tempfile

    archives = glob.glob("{ARCHIVE}*.zip") + glob.glob("../{ARCHIVE}*.zip")
    if not archives:
        raise ModuleNotFoundError(
            "The course's library is missing. Ask your instructor for {ARCHIVE}.zip, put it "
            "beside this notebook (on Colab: Files, then Upload), and run this cell again."
        )
    sys.path.append(tempfile.mkdtemp())
    shutil.unpack_archive(archives[0], sys.path[-1])"""


@dataclass(frozen=True)
class Links:
    """The addresses under `[project.urls]`. Either may be empty."""

    repository: str = ""
    hub: str = ""

    @classmethod
    def of(cls, checkout: Path) -> "Links":
        project = tomllib.loads((checkout / "pyproject.toml").read_text(encoding="utf-8"))
        urls = project["project"].get("urls", {})
        return cls(*(urls.get(key, "").rstrip("/") for key in ("Repository", "JupyterHub")))

    def install_cell(self) -> str:
        """The code of a notebook's first cell, which installs `bnlib` if it cannot be imported."""
        how = _FROM_REPOSITORY.format(self.repository) if self.repository else _FROM_ARCHIVE
        return _INSTALL.format(how)

    def launchers(self, stem: str) -> str:
        """Markdown links that open one notebook of `course/` on Binder, Colab or a JupyterHub."""
        if not self.repository:
            return ""
        address = urlsplit(self.repository)
        project = address.path.strip("/").removesuffix(".git")
        notebook = f"course/{stem}.ipynb"
        on_github = address.hostname == "github.com"

        source = f"gh/{project}" if on_github else f"git/{quote(self.repository, safe='')}"
        view = urlencode({"urlpath": f"lab/tree/{notebook}"})
        links = [
            "[![Open on Binder](https://mybinder.org/badge_logo.svg)]"
            f"(https://mybinder.org/v2/{source}/{BRANCH}?{view})"
        ]
        if on_github:  # Colab opens notebooks from no other host
            links.append(
                "[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]"
                f"(https://colab.research.google.com/github/{project}/blob/{BRANCH}/{notebook})"
            )
        clone = project.rpartition("/")[2]
        pull = urlencode(
            {"repo": self.repository, "branch": BRANCH, "urlpath": f"lab/tree/{clone}/{notebook}"}
        )
        # Without a hub's address, nbgitpuller's own form asks for it and has the rest filled in.
        form = "https://nbgitpuller.readthedocs.io/en/latest/link.html?"
        start = f"{self.hub}/hub/user-redirect/git-pull?" if self.hub else form
        return " ".join([*links, f"[Open on a JupyterHub]({start}{pull})"])
