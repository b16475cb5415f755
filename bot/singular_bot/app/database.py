"""The App's tables and migrations. They share the engine's database. Importing this module registers every table."""

from pathlib import Path

from singular_bot.intake.delivery import CatchUpRow, DeliveryRow
from singular_bot.reports.outbox import OutboxRow
from singular_bot.schedules import ScanRow, ScheduleRow
from singular_bot.sources import Source
from singular_engine.store.database import Migrations

TABLES = (CatchUpRow, DeliveryRow, OutboxRow, ScanRow, ScheduleRow, Source)
APP = Migrations(Path(__file__).parent / "migrations", "app_version", TABLES)
