"""The project's own store on disk: an SQLite file beside a folder of artifacts."""

import sqlite3
from contextlib import closing
from pathlib import Path

from tabfit.errors import TabfitError
from tabfit.files import replacing
from tabfit.settings.project import sqlite_uri

DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"
# MLflow records absolute paths in these tables and columns.
LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
]


def create_database(database: Path) -> None:
    """Built aside, since a store whose creation was cut short never opens again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(database) as draft:
        SqlAlchemyStore(sqlite_uri(draft), (database.parent / ARTIFACTS).as_uri()).engine.dispose()


def follow_move(database: Path) -> None:
    """Point a moved or copied project's runs at its own artifacts."""
    here = (database.parent / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for (old,) in _artifact_locations(connection, database):
            if old != here and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}"):
                for table, column in LOCATIONS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": here},
                    )


def _artifact_locations(connection: sqlite3.Connection, database: Path) -> list[tuple[str]]:
    try:
        return connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            raise
        raise TabfitError(
            f"{database} is damaged ({error}). Restore it, or move it aside to start a new store."
        ) from None
