"""A checkpoint on disk: a folder with a manifest, a header, and an .npz file for each piece.

The other files are written first and never changed. Replacing the manifest is the one step that commits it.
"""

import contextlib
import json
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
import xarray as xr

from .atomic import PARTIAL, atomically
from .dataset import Collector
from .header import FORMAT, Header, short_hash
from .pieces import Piece

MANIFEST, LOCK = "manifest.json", "lock"


class CheckpointError(ValueError):
    """A checkpoint cannot be used. It is left as it was."""


class Store:
    """Attributes:
    header: None until something has been written.
    files: The file that holds each piece, by the piece's first setting and seed.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.header: Header | None = None
        self.files: dict[str, str] = {}
        self.header_file = ""
        if (folder / MANIFEST).exists():
            self._read_manifest()
        elif folder.is_file() or any(not _is_scratch(path) for path in folder.glob("*")):
            raise CheckpointError(f"{folder} is not a checkpoint: it exists, and has no {MANIFEST}")

    @classmethod
    @contextlib.contextmanager
    def for_writing(cls, folder: Path) -> Iterator["Store"]:
        cls(folder)  # refuses a stranger's folder before a lock is put in it
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise CheckpointError(f"checkpoint {folder} is in use by another run") from None
        with held:
            yield cls(folder)

    def _read_manifest(self) -> None:
        with self._damage(MANIFEST):
            stored = json.loads((self.folder / MANIFEST).read_bytes())
            version, content = stored["format"], stored["content"]
            intact = short_hash(json.dumps(content).encode()) == stored["checksum"]
        if version != FORMAT:
            raise CheckpointError(f"checkpoint {self.folder} has format {version}; upgrade jaxagg to read it")
        if not intact:
            raise CheckpointError(f"checkpoint {self.folder} is damaged: {MANIFEST} fails its checksum")
        self.header_file, self.files = content["header"], content["files"]
        with self._damage(self.header_file):
            text = (self.folder / Path(self.header_file).name).read_bytes()
            if _header_name(text) != self.header_file:
                raise ValueError("it fails its checksum")
            self.header = Header.from_json(json.loads(text))

    @contextlib.contextmanager
    def _damage(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
            raise CheckpointError(f"checkpoint {self.folder} is damaged: {name}: {error}") from error

    def read(self, name: str, with_states: bool = True) -> Piece:
        with self._damage(name), np.load(self.folder / Path(name).name, allow_pickle=False) as arrays:
            return Piece.from_arrays(arrays, with_states)  # the zip format checks each array's CRC

    def begin(self, header: Header) -> None:
        """Commits the header of the run that takes the checkpoint up, and clears what a crash left."""
        text = json.dumps(header.to_json()).encode()
        self.header, self.header_file = header, _header_name(text)
        with atomically(self.folder / self.header_file) as temporary:
            temporary.write_bytes(text)
        self._commit(self.files)
        listed = {self.header_file, *self.files.values()}
        for pattern in ("piece-*.npz", "header-*.json", f".*{PARTIAL}"):
            for path in [path for path in self.folder.glob(pattern) if path.name not in listed]:
                path.unlink()

    def write(self, *pieces: Piece) -> None:
        """Commits a piece in place of its earlier version, or the parts of one in place of the whole."""
        files = {}
        for piece in pieces:
            name = files[f"{piece.settings[0]}:{piece.seeds[0]}"] = f"piece-{uuid.uuid4().hex[:12]}.npz"
            with atomically(self.folder / name) as temporary, temporary.open("wb") as file:
                np.savez(file, **piece.to_arrays())  # type: ignore[arg-type]
        replaced = [self.files[key] for key in files if key in self.files]
        self._commit(self.files | files)
        for name in replaced:
            (self.folder / Path(name).name).unlink()

    def _commit(self, files: dict[str, str]) -> None:
        content = {"header": self.header_file, "files": files}
        checksum = short_hash(json.dumps(content).encode())
        with atomically(self.folder / MANIFEST) as temporary:
            temporary.write_text(json.dumps({"format": FORMAT, "checksum": checksum, "content": content}))
        self.files = files


def _header_name(text: bytes) -> str:
    return f"header-{short_hash(text)}.json"


def _is_scratch(path: Path) -> bool:
    return path.name == LOCK or path.name.startswith((".", "header-"))


def load_checkpoint(folder: Path) -> xr.Dataset:
    """What has been run so far. A run may be writing the checkpoint meanwhile."""
    store = Store(folder)
    if store.header is None:
        raise CheckpointError(f"checkpoint {folder} holds nothing yet")
    collector = Collector(store.header)
    for key in store.files:
        collector.add(_latest(store, key).on_grid(store.header.times))
    return collector.dataset()


def _latest(store: Store, key: str) -> Piece:
    try:
        return store.read(store.files[key], with_states=False)
    except CheckpointError:
        newer = Store(store.folder)  # the writer may have replaced the piece since the manifest was read
        if newer.files[key] == store.files[key]:
            raise
        return _latest(newer, key)
