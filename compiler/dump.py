"""Implements `FENCEPOST_DUMP`, which saves every stage of every kernel that a program compiles."""

import itertools
import re
import sys
import warnings
from pathlib import Path

from .job import Artifact, Stage


class Dump:
    """Writes one compilation's files to a new folder, or to standard error."""

    def __init__(self, root: str, kernel: str) -> None:
        self._root, self._kernel = root, kernel
        self._folder: Path | None = None
        self._count = itertools.count()

    def stage(self, stage: Stage) -> None:
        self._write(f"{stage.name}.mlir", stage.ir)

    def machine_code(self, artifact: Artifact) -> None:
        self._write("optimised.ll", artifact.llvm_ir)
        self._write(f"{artifact.target.name}.{artifact.target.assembly or 's'}", artifact.asm)

    def _write(self, name: str, text: str) -> None:
        name = f"{next(self._count):02}-{name}"
        if self._root == "1":
            print(f"// ----- {self._kernel}: {name} -----\n{text}", file=sys.stderr)
            return
        try:
            self._folder = self._folder or self._new_folder()
            (self._folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            message = f"FENCEPOST_DUMP={self._root} cannot be written: {error.strerror}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _new_folder(self) -> Path:
        root, name = Path(self._root).expanduser(), re.sub(r"\W", "", self._kernel)[:100]
        root.mkdir(parents=True, exist_ok=True)
        number = len(list(root.glob(f"{name}-*")))
        while True:  # other processes may be dumping the same kernel
            number += 1
            try:
                (root / f"{name}-{number}").mkdir()
            except FileExistsError:
                continue
            return root / f"{name}-{number}"
