"""Forward-only migrations. The engine and the App each have their own series, in one database."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import column, inspect, select, table

from singular_engine.errors import ConfigurationError
from singular_engine.store.database import Database


@dataclass(frozen=True)
class Migrations:
    folder: Path  # holds `NNNN_what.py`, whose revision is `NNNN`
    version_table: str

    def pending(self, database: Database) -> bool:
        """Answers without importing Alembic, since every command asks."""
        known = sorted(path.name[:4] for path in self.folder.glob("[0-9]*.py"))
        with database.engine.connect() as connection:
            if not inspect(connection).has_table(self.version_table):
                return True
            current = connection.scalar(select(table(self.version_table, column("version_num"))))
        if current not in known:
            raise ConfigurationError(f"{database.path} was written by a newer Singular. Upgrade Singular to open it.")
        return bool(current != known[-1])

    def apply(self, database: Database) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", _literal(Path(__file__).parent / "alembic"))
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", _literal(self.folder))
        with database.write() as session:
            config.attributes.update(connection=session.connection(), version_table=self.version_table)
            command.upgrade(config, "head")


def _literal(path: Path) -> str:
    return str(path).replace("%", "%%")


ENGINE = Migrations(Path(__file__).parent / "migrations", "engine_version")
