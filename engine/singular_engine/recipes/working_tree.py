"""The user's checkout, as it is on disk."""

from dataclasses import dataclass
from pathlib import Path

from singular_engine.errors import ConfigurationError

MAX_FILE_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class WorkingTree:
    root: Path

    def read(self, path: str) -> bytes | None:
        file = self.root / path
        try:
            if not file.is_file():
                return None
            # What is read here reaches prompts, so a link in a cloned repository must not lead to the user's own files.
            if not file.resolve().is_relative_to(self.root.resolve()):
                raise ConfigurationError(
                    f"{path}: this links to a file outside the repository. Replace it with a copy."
                )
            if file.stat().st_size > MAX_FILE_BYTES:
                raise ConfigurationError(f"{path}: the file is larger than {MAX_FILE_BYTES >> 20} MiB. Shorten it.")
            return file.read_bytes()
        except OSError as error:
            raise ConfigurationError(f"{path}: {error.strerror}. Make the file readable.") from error

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(entry.name for entry in (self.root / folder).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise ConfigurationError(f"{folder or '.'}: {error.strerror}. Make the folder readable.") from error
