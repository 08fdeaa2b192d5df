"""Where things live on disk, and how they get there whole."""

import fcntl
import os
import shutil
import time
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rvc_mlx.errors import RvcError

ASSETS = Path(__file__).with_name("assets")
PARTIAL_PREFIX = ".partial-"
MAX_NAME_BYTES = 120
LOCK_WAIT_SECONDS = 0.2  # `is_locked` holds a lock for an instant.


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if path.is_dir() and hasattr(fcntl, "F_FULLFSYNC"):
            with suppress(OSError):  # macOS's fsync stops at the drive's cache; network drives lack this.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Delete a file or folder if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise RvcError(
            f"Could not write {path}: {error.strerror or str(error).rstrip('.')}. "
            "Check that the disk has room and that you may write to that folder."
        ) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with its suffix, and move it into place on success.

    The block may make a file or a flat folder there. After a failure nothing is left behind, and
    whatever was at `path` is untouched.
    """
    temporary = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            for written in [*(temporary.iterdir() if temporary.is_dir() else ()), temporary]:
                _sync(written)
            temporary.replace(path)
            if path.is_dir():  # A checkpoint, which must outlive a power cut before an older one goes.
                _sync(path.parent)
    finally:
        with suppress(OSError):  # The first failure is the one worth reporting.
            remove(temporary)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


class Held(RvcError):
    """Another process has the lock."""


@contextmanager
def holding(path: Path) -> Iterator[int]:
    """Lock `path` and yield the descriptor. A child that inherits it keeps the lock after the block."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    with file:
        for last_try in (False, True):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError as error:
                if last_try:
                    raise Held(
                        f"Another rvc-mlx process is working on {path.parent}. Wait for it."
                    ) from error
                time.sleep(LOCK_WAIT_SECONDS)
        file.truncate(0)  # The last holder's signature.
        yield file.fileno()


def sign_lock(path: Path, process: int) -> None:
    """Say in a lock file who holds it. It is written in place, as the lock belongs to that very file."""
    with suppress(OSError):  # It only lets another program find the holder.
        path.write_text(f"{process} {os.uname().nodename}")


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def lock_holder(path: Path) -> int | None:
    """The process that holds the lock, if it has signed it and is on this machine."""
    with suppress(OSError, ValueError):
        process, machine = path.read_text().split(" ", 1)
        if machine == os.uname().nodename and int(process) > 0 and is_locked(path):
            return int(process)
    return None


def cache_folder() -> Path:
    """The per-user cache; RVC_MLX_CACHE moves it."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("RVC_MLX_CACHE") or user_cache_path("rvc-mlx"))


@dataclass(frozen=True)
class Run:
    """The paths under `logs/<name>/`: one prepared dataset and the training done on it."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def dataset_record(self) -> Path:
        return self.folder / "dataset.json"

    @property
    def filelist(self) -> Path:
        return self.folder / "filelist.txt"

    @property
    def clips(self) -> Path:
        return self.folder / "clips"

    @property
    def features(self) -> Path:
        return self.folder / "features"

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.csv"

    @property
    def validation(self) -> Path:
        return self.folder / "validation.csv"

    @property
    def samples(self) -> Path:
        return self.folder / "samples"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def training_record(self) -> Path:
        return self.folder / "training.json"

    @property
    def failure_report(self) -> Path:
        return self.folder / "failure.json"

    @property
    def set_aside(self) -> Path:
        return self.folder / "set-aside"

    @property
    def trackers(self) -> Path:
        return self.folder / "trackers"

    @property
    def lock_file(self) -> Path:
        return self.folder / ".lock"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the run's only writer, and sweep away what a killed writer left half-written."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.lock_file)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=LOCK_WAIT_SECONDS)
        except Timeout as error:
            raise RvcError(
                f"Another rvc-mlx process is working on {self.folder}. "
                "Wait for it or stop it, or use another --name."
            ) from error
        except OSError as error:
            raise RvcError(
                f"Could not write to {self.folder}: {error.strerror}. Choose a writable --workspace."
            ) from error
        try:
            sign_lock(self.lock_file, os.getpid())
            for leftover in list(self.folder.rglob(f"{PARTIAL_PREFIX}*")):
                remove(leftover)
            yield
        finally:
            lock.release()


@dataclass(frozen=True)
class Workspace:
    """The folder that holds `logs/` and `weights/`."""

    root: Path
    pretrained: Path | None = None

    @classmethod
    def at(cls, root: str | os.PathLike[str], pretrained: Path | None = None) -> "Workspace":
        """Resolve `root`. `pretrained` defaults to the folder named by RVC_MLX_PRETRAINED."""
        named = pretrained or os.environ.get("RVC_MLX_PRETRAINED")
        folder = Path(named).expanduser().resolve() if named else None
        if folder and not folder.is_dir():
            raise RvcError(f"The folder of pretrained files {folder} does not exist. Name one that does.")
        return cls(Path(root).expanduser().resolve(), folder)

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def weights(self) -> Path:
        return self.root / "weights"

    @property
    def studio(self) -> Path:
        return self.root / "studio"

    @property
    def pretrained_folders(self) -> list[Path]:
        """Where to look for pretrained files before downloading them, first choice first."""
        return [*([self.pretrained] if self.pretrained else []), self.weights / "base"]

    def run(self, name: str) -> Run:
        name = unicodedata.normalize("NFC", name)
        if (
            not name.strip()
            or name.startswith(".")
            or any(char in "/\\" or unicodedata.category(char) in ("Cc", "Cs") for char in name)
            or len(name.encode()) > MAX_NAME_BYTES
        ):
            raise RvcError(
                f"{name!r} can't be a voice's name. Give a short --name with no slash and no leading dot."
            )
        return Run(self.logs / name)

    def prepared_runs(self) -> list[Run]:
        runs = (Run(record.parent) for record in sorted(self.logs.glob("*/dataset.json")))
        return [run for run in runs if run.filelist.is_file()]

    def voice_path(self, name: str) -> Path:
        return self.weights / f"{name}.npz"
