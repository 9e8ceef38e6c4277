"""What is known of images, on disk: one checksummed file per entry, least recently used out first.

Entries appear by renaming and are never changed, so processes share the folder without locks, and it can be
deleted at any time. A cache that cannot be written slows a run down and does not stop it.
"""

from __future__ import annotations

import math
import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from vlprompt.errors import Refusal
from vlprompt.files import replacing, user_path

DEFAULT_GB = 20
SHARES = {"blocks": 0.75, "features": 0.24, "contents": 0.01}  # so that large entries do not push out small ones
FREE_SHARE = 0.05  # of the disk, which the cache leaves for checkpoints and results
SUFFIX = ".f32"


def cache_folder() -> Path:
    return user_path(os.environ.get("VLPROMPT_CACHE") or platformdirs.user_cache_dir("vlprompt"))


class Cache:
    def __init__(self, kind: str) -> None:
        self.folder = cache_folder() / kind
        setting = os.environ.get("VLPROMPT_CACHE_GB") or DEFAULT_GB
        try:
            self.capacity = int(float(setting) * 1e9 * SHARES[kind])
        except (ValueError, OverflowError):
            raise Refusal(f"VLPROMPT_CACHE_GB is {setting!r}. Give a number, or 0 for no cache.") from None
        self._room = -math.inf  # bytes to write before the folder is measured again

    def has(self, key: str) -> bool:
        return self.capacity > 0 and (self.folder / (key + SUFFIX)).is_file()

    def get(self, key: str) -> memoryview | None:
        """The entry, or None if it is absent or damaged."""
        path, content = self.folder / (key + SUFFIX), memoryview(b"")
        if self.capacity > 0:
            with suppress(OSError):
                content = np.fromfile(path, np.uint8).data
                os.utime(path)
        return content[4:] if content[:4] == _checksum(key, content[4:]) else None

    def put(self, key: str, content: bytes | memoryview) -> None:
        if len(content) > self.capacity:
            return
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            disk = shutil.disk_usage(self.folder)
            if disk.free - len(content) < min(FREE_SHARE * disk.total, 5e9):
                return
            with replacing(self.folder / (key + SUFFIX), durable=False) as file:
                file.writelines([_checksum(key, content), content])
            self._room -= len(content) + 4
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        entries = []
        for entry in os.scandir(self.folder):
            if entry.name.endswith((SUFFIX, ".partial")):
                with suppress(FileNotFoundError):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        # Other processes write too, so measure again after each twentieth of the capacity.
        self._room = self.capacity / 20
        excess = sum(size for _, size, _ in entries) + self._room - self.capacity
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= size


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(4, "little")
