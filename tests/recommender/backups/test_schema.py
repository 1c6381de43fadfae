"""A new database, whose schema is created directly, must equal a migrated one."""

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from recommender.backups.database import MigrationState, open_sqlite_connection
from tests.support.servers import embedded_only


def describe_schema(database):
    """Return each table's columns, and its constraints and indexes without their generated names."""
    introspection, description = database.introspection, {}
    with database.cursor() as cursor:
        for table in introspection.table_names():
            columns = introspection.get_table_description(cursor, table)
            description[table] = (
                sorted((column.name, column.type_code, column.null_ok) for column in columns),
                sorted(map(repr, introspection.get_constraints(cursor, table).values())),
            )
    return description


@embedded_only
def test_created_schema_equals_the_migrated_schema(db, tmp_path):
    assert not MigrationState(connection).has_pending_migrations
    with open_sqlite_connection(tmp_path / "migrated.sqlite3") as database:
        executor = MigrationExecutor(database)
        executor.migrate(executor.loader.graph.leaf_nodes())
        assert describe_schema(connection) == describe_schema(database)
