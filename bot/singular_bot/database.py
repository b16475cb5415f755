"""The App's series of migrations, and the inbox's tables. They share the engine's database."""

from pathlib import Path
from typing import Any

from sqlalchemy import BigInteger, Integer
from sqlmodel import Field, SQLModel

from singular_engine.store.migrate import Migrations

APP = Migrations(Path(__file__).parent / "migrations", "app_version")

_SERIAL: Any = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only this type, which has 64 bits there


class DeliveryRow(SQLModel, table=True):
    """A webhook delivery. Once handled it loses its body, and stays for a while so that a repeat is known."""

    __tablename__ = "deliveries"

    number: int | None = Field(default=None, primary_key=True, sa_type=_SERIAL)  # in order of arrival
    guid: str = Field(unique=True)
    event: str
    repository_id: int = Field(sa_type=BigInteger)  # 0 for an event about no repository
    body: bytes | None
    received_at: float = Field(index=True)
    due_at: float | None = Field(index=True)  # None once handled
    failures: int = 0
    outcome: str | None = None
    repo: str | None = None  # this and `subject` are for readers, and are known once the body has been read
    subject: str | None = None


class CatchUpRow(SQLModel, table=True):
    """How far GitHub's log of an App's deliveries has been read, by GitHub's clock."""

    __tablename__ = "catch_up"

    app_id: int = Field(primary_key=True, sa_type=BigInteger)
    began_at: float  # the newest delivery at the first look
    reached_at: float
