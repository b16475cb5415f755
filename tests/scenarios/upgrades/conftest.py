from tests.support.postgresql import database_url, postgresql_server  # noqa: F401
