"""Each way in which a database can ask for a password."""

import shutil
from urllib.parse import urlencode

import pytest
import sqlalchemy

from lab import schemas
from lab.mariadb import Account
from lab.mysql import MySQL
from lab.process import LOOPBACK
from security.tools import findings

#: Longer than the server's nonce, which then has to be repeated.
PASSWORD = "a-password-of-more-than-twenty-bytes"
PLAIN = {"ssl_disabled": "true"}


@pytest.fixture(scope="module")
def mysql(stack, tmp_path_factory):
    socket = tmp_path_factory.mktemp("mysql") / "socket"
    options = ["--mysql-native-password=ON", f"--socket={socket}"]
    server = MySQL(stack.folder, schemas.template(MySQL), options, "mysql-logins")
    with server:
        yield server
        server.kill()
    shutil.rmtree(server.data)


def account(server, name, how, host=LOOPBACK):
    """A new one, whose password the server has therefore not cached."""
    server.query("DROP USER IF EXISTS %s@%s", name, host)
    server.query(f"CREATE USER %s@%s IDENTIFIED {how}", name, host)
    server.query("GRANT ALL ON nova_cell0.* TO %s@%s", name, host)
    return Account(name, PASSWORD)


def url(server, account, query):
    return f"{server.url('nova_cell0', account)}?{urlencode(query)}"


def problem(stack, url):
    found = findings(stack, {"database": {"connection": url}})
    (main,) = (it for it in found if it["subject"] == "main database")
    return main["detail"] if main["severity"] != "ok" else None


@pytest.mark.parametrize("way", ["plain", "tls", "socket"])
@pytest.mark.parametrize(
    "plugin", ["sha256_password", "caching_sha2_password", "mysql_native_password"]
)
def test_mysql_takes_the_right_password_and_no_other(stack, mysql, plugin, way):
    query = {
        "plain": PLAIN,
        "tls": {"ssl_ca": mysql.data / "ca.pem", "ssl_check_hostname": "false"},
        "socket": {"unix_socket": mysql.query("SELECT @@socket AS path")[0]["path"]},
    }[way]
    host = "localhost" if way == "socket" else LOOPBACK
    right = account(mysql, plugin, f"WITH {plugin} BY '{PASSWORD}'", host)

    assert "Access denied" in problem(stack, url(mysql, Account(plugin, "wrong"), query))
    assert problem(stack, url(mysql, right, query)) is None
    if plugin == "caching_sha2_password":
        assert problem(stack, url(mysql, right, query)) is None, "now that it is cached"


@pytest.mark.parametrize("plugin", ["sha256_password", "caching_sha2_password"])
def test_an_account_may_have_no_password(stack, mysql, plugin):
    account(mysql, "open", f"WITH {plugin}")
    assert problem(stack, url(mysql, Account("open", ""), PLAIN)) is None


def test_the_certificates_that_mysql_generates_are_judged_as_by_pymysql(stack, mysql):
    mutual = account(mysql, "mutual", f"BY '{PASSWORD}' REQUIRE X509")
    files = {"ssl_ca": "ca.pem", "ssl_cert": "client-cert.pem", "ssl_key": "client-key.pem"}
    query = {key: mysql.data / name for key, name in files.items()}
    named, unnamed = (url(mysql, mutual, query | {"ssl_check_hostname": it}) for it in (1, 0))

    assert problem(stack, unnamed) is None
    sqlalchemy.create_engine(unnamed, poolclass=sqlalchemy.NullPool).connect().close()

    assert f"reissue it with subjectAltName = IP:{LOOPBACK}" in problem(stack, named)
    with pytest.raises(sqlalchemy.exc.OperationalError, match="mismatch"):
        sqlalchemy.create_engine(named).connect()


def test_mariadb_takes_ed25519_and_names_a_plugin_that_we_lack(stack):
    server = stack.database
    server.query("INSTALL SONAME 'auth_ed25519'")
    signing = account(server, "signing", f"VIA ed25519 USING PASSWORD('{PASSWORD}')")
    old = account(server, "old", f"VIA mysql_old_password USING PASSWORD('{PASSWORD}')")
    server.query("SET GLOBAL secure_auth = OFF")

    assert problem(stack, url(server, signing, {})) is None
    assert "Access denied" in problem(stack, url(server, Account("signing", "wrong"), {}))
    assert "give it mysql_native_password" in problem(stack, url(server, old, {}))
