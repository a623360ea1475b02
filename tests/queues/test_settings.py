import codecs
from dataclasses import replace

import pytest

from forj import ConfigError
from forj.core.manifest import App, QueueSpec
from forj.dashboard.guards import configured_token
from forj.drivers.urls import mask
from forj.queues.settings import load_settings


@pytest.fixture
def app(tmp_path):
    queues = (QueueSpec(name="default"), QueueSpec(name="emails", workers=6))
    return App(
        wiring_version=1, name="shop", wiring="shop.wiring", root=tmp_path, queues=queues, jobs=()
    )


def test_defaults(app):
    settings = load_settings(app, {})
    emails = settings.queue("emails")
    assert (emails.url.path, emails.physical_name) == (app.root / ".forj/jobs.db", "shop.emails")
    assert (emails.workers, settings.queue("default").workers) == (6, 10)
    assert (settings.max_payload_bytes, settings.lease) == (2**20, 30)
    assert (settings.queue_shutdown_timeout, settings.app_shutdown_timeout) == (10, 30)


def test_the_more_specific_name_wins_within_a_source(app):
    environment = {
        "QUEUE_URL": "sqlite:///data/q.db",
        "QUEUE_EMAILS_URL": "redis://host/1",
        "QUEUE_WORKERS": "3",
        "QUEUE_EMAILS_WORKERS": "4",
        "QUEUE_EMAILS_NAME": "Mail {1}",
        "QUEUE_DEFAULT_URL": "",
    }
    default, emails = load_settings(app, environment).queues.values()
    assert (default.url.path, default.workers) == (app.root / "data/q.db", 3)
    assert (emails.url.driver, emails.workers, emails.physical_name) == ("redis", 4, "Mail {1}")


def test_the_source_decides_before_the_name(app):
    (app.root / ".env").write_text("QUEUE_EMAILS_URL=redis://host\nQUEUE_LEASE=1m\n")
    settings = load_settings(app, {"QUEUE_URL": "memory://"})
    assert (settings.queue("emails").url.driver, settings.lease) == ("memory", 60)


DOTENV = "QUEUE_WORKERS=7 # seven\r\n\r\n# note\r\nnot ours\r\nexport QUEUE_URL='redis://h/2'\r\n"


@pytest.mark.parametrize("data", [codecs.BOM_UTF8 + DOTENV.encode(), DOTENV.encode("utf-16")])
def test_dotenv_as_people_save_it(app, data):
    (app.root / ".env").write_bytes(data)
    emails = load_settings(app, {}).queue("emails")
    assert (emails.workers, str(emails.url)) == (7, "redis://h/2")


@pytest.mark.parametrize(
    "line", ["QUEUE_URL: redis://host", 'QUEUE_URL="redis://host', "QUEUE_URL"]
)
def test_a_broken_dotenv_line_of_ours_is_never_skipped(app, line):
    (app.root / ".env").write_text(f"A=1\n\n{line}\n")
    with pytest.raises(ConfigError, match=r"\.env:3: cannot read this line"):
        load_settings(app, {})


def test_a_broken_dotenv_line_of_ours_is_not_hidden_by_a_good_one(app):
    (app.root / ".env").write_text("QUEUE_URL=memory://\nQUEUE_URL='redis://host\n")
    with pytest.raises(ConfigError, match=r"\.env:2: cannot read this line"):
        load_settings(app, {})


def test_other_programs_dotenv_lines_are_passed_over_in_silence(app, caplog):
    text = 'not ours\nKEY="first\nQUEUE_WORKERS=1\nlast"\nQUEUE_LEASE=1m\n'
    (app.root / ".env").write_text(text)
    settings = load_settings(app, {})
    assert (settings.lease, settings.queue("emails").workers, caplog.text) == (60, 6, "")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("QUEUE_URL", "reddis://host", 'unknown scheme "reddis"; did you mean "redis"'),
        ("QUEUE_URL", "localhost:6379", "must be a URL"),
        ("QUEUE_URL", "redis://:hunter2@host:port", "must look like redis://"),
        ("QUEUE_URL", "redis://u:hunter2/x@host", "percent-encoded"),
        ("QUEUE_URL", "redis://host/one", "must look like redis://"),
        ("QUEUE_URL", "unix://:hunter2/x@/r.sock", "must look like unix://"),
        ("QUEUE_URL", "unix://:hunter2/r.sock", "must look like unix://"),
        ("QUEUE_URL", "redis:///x:hunter2@host", "must look like unix://"),
        ("QUEUE_URL", "redis+socket://r.sock?pass=hunter2", "must look like unix://"),
        ("QUEUE_URL", "postgresql+asyncpg://u:hunter2@x@h/d", "must look like postgresql://"),
        ("QUEUE_URL", "mysql+pymysql://u:hunter2@h/d", "unknown scheme"),
        ("QUEUE_EMAILS_URL", "sqlite://jobs.db", "must name a file"),
        ("QUEUE_URL", "sqlite:///:memory:", "use memory://"),
        ("QUEUE_WORKERS", "0", "whole number from 1"),
        ("QUEUE_EMAILS_WORKERS", "many", "not 'many'"),
        ("QUEUE_LEASE", "30 seconds", "must be a duration"),
        ("QUEUE_LEASE", "0", "at least 100ms"),
        ("APP_SHUTDOWN_TIMEOUT", "-1", "must be a duration"),
        ("QUEUE_MAX_PAYLOAD_BYTES", "1TB", "must be a size"),
    ],
)
def test_a_bad_value_is_reported_by_name(app, name, value, message):
    with pytest.raises(ConfigError, match=f"^{name}.*{message}") as caught:
        load_settings(app, {name: value})
    assert "hunter2" not in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "QUEUE_URL=${STORE}",
        "STORE=\nQUEUE_URL=${STORE}",
        "QUEUE_URL=${STORE}\nSTORE=memory://",
        "QUEUE_EMAILS_URL=redis://:hunter2@${STORE}/0",
        "BASE=redis://:${STORE}@host\nQUEUE_URL=${BASE}/1",
        "QUEUE_URL=${STORE:?is required}",
        "QUEUE_URL=$STORE",
        "QUEUE_URL=sqlite:///$STORE/jobs.db",
        "QUEUE_EMAILS_NAME=${STORE}.emails",
        "QUEUE_WORKERS=${STORE}",
    ],
)
def test_a_variable_with_no_value_is_named(app, text):
    (app.root / ".env").write_text(text)
    with pytest.raises(ConfigError, match=r"^QUEUE_\w+ in \.env \w+ the variable STORE,") as caught:
        load_settings(app, {})
    assert "hunter2" not in str(caught.value)


def test_a_variable_that_the_environment_left_unexpanded_is_named(app):
    with pytest.raises(ConfigError, match=r"^QUEUE_URL holds the variable DATA,"):
        load_settings(app, {"QUEUE_URL": "sqlite:///${DATA}/jobs.db"})


@pytest.mark.parametrize(
    ("text", "environment", "url"),
    [
        ("A=redis://a\nQUEUE_URL=${A}/1", {}, "redis://a/1"),
        ("A=redis://a\nQUEUE_URL=${A}/1", {"A": "redis://b"}, "redis://b/1"),
        ("A=redis://a\nA=${A}/1\nQUEUE_URL=${A}\nA=redis://b", {}, "redis://a/1"),
        ("QUEUE_URL=${A:-redis://a}", {}, "redis://a"),
        ("QUEUE_URL=${A:-redis://a}", {"A": ""}, "redis://a"),
        ("QUEUE_URL=redis://:${A}@a", {"A": ""}, "redis://:@a"),
        ("QUEUE_URL=redis://:p$WORD@a", {}, "redis://:p$WORD@a"),
        ("QUEUE_URL=${A}", {"QUEUE_URL": "redis://a"}, "redis://a"),
        ("OTHER=${A}\nQUEUE_URL=redis://a\nQUEUE_EMAILS_URL=${A:-}", {}, "redis://a"),
    ],
)
def test_variables_in_dotenv(app, text, environment, url):
    (app.root / ".env").write_text(text)
    assert load_settings(app, environment).queue("emails").url.text == url


def test_the_dashboards_token_is_not_lost_to_a_variable_with_no_value(app):
    (app.root / ".env").write_text("FORJ_DASHBOARD_TOKEN=${FORJ_SECRET}")
    with pytest.raises(ConfigError, match="needs the variable FORJ_SECRET"):
        configured_token(app)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("postgresql+asyncpg://u:p@h/d", "postgresql://u:p@h/d"),
        ("postgis://u:p@h/d", "postgres://u:p@h/d"),
        ("sqlite+aiosqlite:///a.db", "sqlite:///a.db"),
        ("valkeys://h/1", "rediss://h/1"),
        ("redis+socket:///r.sock", "unix:///r.sock"),
    ],
)
def test_other_libraries_names_are_the_same_store(app, written, meant):
    first, second = (load_settings(app, {"QUEUE_URL": url}).url for url in (written, meant))
    assert first == second


def test_every_bad_value_is_reported_at_once(app):
    with pytest.raises(ConfigError, match=r"(?s)QUEUE_WORKERS.*\nQUEUE_LEASE"):
        load_settings(app, {"QUEUE_WORKERS": "x", "QUEUE_LEASE": "y"})


def test_an_unknown_queue_names_the_nearest(app):
    with pytest.raises(ConfigError, match='unknown queue "email"; did you mean "emails"'):
        load_settings(app, {}).queue("email")


def test_a_variable_that_names_no_queue_is_a_warning(app):
    (warning,) = load_settings(app, {"QUEUE_EMAIL_URL": "redis://host"}).warnings
    assert warning.startswith("QUEUE_EMAIL_URL names no queue")
    assert warning.endswith("did you mean QUEUE_EMAILS_URL?")


def test_two_queues_may_not_share_a_place(app):
    clash = {"QUEUE_EMAILS_NAME": "shop.default"}
    with pytest.raises(ConfigError, match='"default" and "emails" are both'):
        load_settings(app, clash)
    assert load_settings(app, clash | {"QUEUE_EMAILS_URL": "memory://"}).warnings == ()


def test_without_a_project_root_the_url_is_required(app):
    with pytest.raises(ConfigError, match=r"^QUEUE_URL is required"):
        load_settings(replace(app, root=None), {})


def test_a_second_app_reads_only_its_own_variables(app):
    environment = {"QUEUE_WORKERS": "1", "ADMIN_QUEUE_URL": "memory://"}
    emails = load_settings(replace(app, variable_prefix="ADMIN_"), environment).queue("emails")
    assert (emails.workers, emails.url.driver) == (6, "memory")


def test_newer_wiring_is_refused(app):
    with pytest.raises(ConfigError, match="wiring version 99"):
        replace(app, wiring_version=99)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://host:6379/0", "redis://host:6379/0"),
        ("redis://[::1]:6379", "redis://[::1]:6379"),
        ("redis://user:p@ss@host:1/0", "redis://user:***@host:1/0"),
        ("redis://:secret@host", "redis://:***@host"),
        ("redis://secret@host", "redis://***@host"),
        ("redis://user:secret", "redis://user:***"),
        ("user:secret@host", "user:***@host"),
        ("rediss://host?password=a@b&db=1", "rediss://host?password=***&db=1"),
    ],
)
def test_passwords_are_masked(url, shown):
    assert mask(url) == shown
