import codecs

import pytest

from corral.config import values
from corral.config.load import load, options
from corral.config.settings import ClientSettings, ServerSettings, SettingsError
from corral.config.values import Address

KEY = "ab" * 32


@pytest.fixture
def settings(tmp_path):
    def settings(toml="", kind=ServerSettings, environ=None, **flags):
        file = tmp_path / "corral.toml"
        file.write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load(kind, file=file, environ=environ or {}, flags={"data_dir": "/data", **flags})

    return settings


def test_a_server_needs_only_a_data_directory_to_be_a_cluster_of_one(settings):
    server = settings()

    assert server.http == Address("127.0.0.1", 4646)
    assert server.first_members == (Address("127.0.0.1", 4647),)
    assert (server.heartbeat_ttl_s, server.cluster_key, server.join_key) == (10, None, None)


def test_peers_default_to_the_servers_own_raft_address(settings):
    assert settings(raft="[::1]:7000").first_members == (Address("::1", 7000),)


def test_flags_beat_the_environment_which_beats_the_file(settings):
    toml = 'name = "file"\nhttp = "file:1"\nraft = "file:2"'

    server = settings(toml, environ={"CORRAL_NAME": "env", "CORRAL_HTTP": "env:1"}, name="flag", http=None)

    assert (server.name, server.http.host, server.raft.host) == ("flag", "env", "file")


def test_an_empty_variable_is_not_set(settings):
    assert settings('name = "file"', environ={"CORRAL_NAME": ""}).name == "file"


def test_lists_and_tables_read_the_same_from_a_file_and_from_flags(settings):
    toml = 'servers = ["http://a:1/", "b:2"]\n[meta]\nrack = "r1"\ngpu.model = "x"'

    from_file = settings(toml, ClientSettings)

    assert from_file == settings("", ClientSettings, servers="a:1, http://b:2", meta="rack=r1,gpu.model=x")
    assert from_file.servers == ("http://a:1", "http://b:2")
    assert from_file.meta == {"rack": "r1", "gpu.model": "x"}


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: codecs.BOM_UTF8 + text.encode(), id="byte order mark"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
    ],
)
def test_how_a_file_was_saved_makes_no_difference(settings, save):
    toml = '# Zürich\nname = "süd"\nheartbeat_ttl = "3s"\n'

    assert settings(save(toml)) == settings(toml)
    assert settings(toml).name == "süd"


@pytest.mark.parametrize(
    ("spelt", "seconds"), [("10s", 10), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25), ("1h0m0s", 3600)]
)
def test_durations_are_written_as_in_go(spelt, seconds):
    assert values.duration_s(spelt) == seconds


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('hartbeat_ttl = "1s"', 'there is no setting "hartbeat_ttl". Did you mean "heartbeat_ttl"?'),
        ('data-dir = "x"', 'Did you mean "data_dir"?'),
        ("telemetry = true", 'there is no setting "telemetry". Choose from name, data_dir,'),
        ("heartbeat_ttl = 10", 'heartbeat_ttl: "10" is not a duration'),
        ('heartbeat_ttl = "-1s"', 'heartbeat_ttl: "-1s" must be more than zero'),
        ('heartbeat_ttl = "0s"', 'heartbeat_ttl: "0s" must be more than zero'),
        ('http = "localhost"', 'http: "localhost" is not an address'),
        ('raft = "a:65536"', 'raft: "a:65536" is not an address'),
        ('peers = ["a:1", "a:1"]', "peers: a:1 is listed twice"),
        ('name =\N{NO-BREAK SPACE}"a"', "The file has a no-break space"),
        ('name = "a\\u0007"', "name: it holds a control character"),
        ("name = 7", "name: expected text in quotes"),
        ("\nname = server", "not valid TOML: Invalid value (at line 2, column 8)"),
        (b'\nname = "s\xfcd"', "line 2 is not UTF-8"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(settings, tmp_path, toml, message):
    with pytest.raises(SettingsError) as raised:
        settings(toml)

    assert str(raised.value).startswith(f"{tmp_path / 'corral.toml'}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"environ": {"CORRAL_HTTP": "x"}}, 'CORRAL_HTTP: "x" is not an address'),
        ({"heartbeat_ttl": "1 day"}, '--heartbeat-ttl: "1 day" is not a duration'),
        ({"data_dir": None}, "data_dir is not set: give --data-dir, set CORRAL_DATA_DIR"),
        ({"peers": "a:1"}, "must include this server's own raft address, 127.0.0.1:4647"),
        ({"peers": "127.0.0.1:4647,a:1"}, "a cluster of 2 servers needs a key.*openssl rand -hex 32"),
        ({"kind": ClientSettings}, "servers is not set"),
        ({"kind": ClientSettings, "servers": "ftp://a"}, '--servers: "ftp://a" is not the URL of a server'),
        ({"kind": ClientSettings, "servers": "a:b"}, '--servers: "a:b" is not the URL of a server'),
        ({"kind": ClientSettings, "servers": "a:1", "meta": "rack"}, '--meta: "rack" is not KEY=VALUE'),
        ({"kind": ClientSettings, "servers": "a:1", "toml": "meta.v = 1.10"}, '"v" must be text in quotes'),
    ],
)
def test_other_mistakes(settings, given, message):
    with pytest.raises(SettingsError, match=message):
        settings(**given)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"absent\.toml: No such file"):
        load(ServerSettings, file=tmp_path / "absent.toml", environ={}, flags={})


def test_a_cluster_key_is_64_hex_digits_and_a_wrong_one_is_not_repeated(settings):
    assert settings(environ={"CORRAL_CLUSTER_KEY": KEY}).cluster_key == b"\xab" * 32

    with pytest.raises(SettingsError, match="CORRAL_CLUSTER_KEY: expected 64 hex digits") as raised:
        settings(environ={"CORRAL_CLUSTER_KEY": KEY[:-1]})
    assert "abab" not in str(raised.value)


@pytest.mark.parametrize("kind", [ServerSettings, ClientSettings])
def test_a_default_that_help_shows_means_the_same_when_it_is_given(settings, kind):
    shown = {each.key: each.default for each in options(kind) if each.default and not each.setting.default}

    assert shown["http"] == "127.0.0.1:4646"
    assert settings("", kind, servers="a:1", **shown) == settings("", kind, servers="a:1")
