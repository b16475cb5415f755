import subprocess

import pytest

from singular_engine.workflows.services import translate_service


def translate(image, env=None, ports=(), options="", in_container=False):
    return translate_service(image, env or {}, ports, options, in_container=in_container)


@pytest.mark.parametrize(
    ("image", "tool"),
    [
        ("postgres", "postgresql"),
        ("postgres:16.2-alpine", "postgresql 16"),
        ("postgres:9.6", "postgresql 9.6"),
        ("registry.example:5000/library/Postgres:15@sha256:abc", "postgresql 15"),
        ("bitnami/postgresql:14.5.0", "postgresql 14"),
        ("postgis/postgis:16-3.4", "postgis 16"),
        ("pgvector/pgvector:0.8.0-pg17", "pgvector 17"),
        ("mysql:8.0.36", "mysql 8.0"),
        ("mariadb:11", "mysql"),
        ("redis:7-alpine", "redis 7"),
        ("valkey/valkey:8", "redis"),
    ],
)
def test_an_image_names_its_tool(image, tool):
    assert str(translate(image).tool) == tool


@pytest.mark.parametrize("image", ["mongo:7", "postgres/other", ""])
def test_other_images_are_not_provided(image):
    assert translate(image) is None


@pytest.mark.parametrize(
    ("given", "port"),
    [
        ({"ports": ["5433:5432"]}, "5433"),
        ({"ports": ["80:80", "127.0.0.1:5434:5432/tcp"]}, "5434"),
        ({"ports": ["5432/tcp"]}, "5432"),
        ({"ports": ["$(id):5432"]}, "5432"),
        ({"ports": ["5433:5432"], "in_container": True}, "5432"),
        ({"options": "--health-cmd 'pg_isready -p 1' -p 5435:5432"}, "5435"),
    ],
)
def test_a_service_listens_where_the_job_looks(given, port):
    local = translate("postgres", **given)

    assert local.ports == {"5432": port}
    assert local.service.command.endswith(f"-p {port}")
    assert f"-p {port} " in local.service.ready


def test_a_mysql_login_stays_text_in_the_shell_and_in_sql(tmp_path):
    (tmp_path / "mysqld").write_text("#!/bin/sh\ncase $* in *init-file*) cat init.sql ;; esac\n")
    (tmp_path / "mysqld").chmod(0o755)
    env = {"MYSQL_USER": "me", "MYSQL_PASSWORD": "$(id)'\\"}
    local = translate("mysql", env, options="-e MYSQL_DATABASE=a`b")

    place = {"PATH": f"{tmp_path}:/usr/bin:/bin", "TMPDIR": str(tmp_path)}
    statements = subprocess.check_output(("bash", "-c", local.service.command), env=place, text=True).splitlines()

    assert statements[-2:] == [
        r"CREATE USER 'me'@'%' IDENTIFIED BY '$(id)''\\';",
        "GRANT ALL ON `a``b`.* TO 'me'@'%';",
    ]


def test_only_bitnamis_redis_takes_a_password_from_its_variables():
    env = {"REDIS_PASSWORD": "secret"}

    assert "--requirepass secret" in translate("bitnami/redis", env).service.command
    assert "secret" not in translate("redis", env).service.command
