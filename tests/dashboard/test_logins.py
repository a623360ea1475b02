"""The manual's two logins, run as they are written."""

import shutil
import sys

from tests.support.pages import python_of
from tests.support.projects import REPOSITORY, TOOLS

FASTAPI, DJANGO = python_of("dashboard.md")
VISIT = """
from starlette.testclient import TestClient

def visit(app, **cookies):
    client = TestClient(app, base_url="https://shop.example.com", cookies=cookies)
    return client.get("/admin/jobs/", follow_redirects=False)
"""


def copy_example(project):
    shutil.copytree(REPOSITORY / "app_example", project.root, dirs_exist_ok=True)
    project.env["QUEUE_URL"] = "memory://"


def test_the_fastapi_login(project):
    copy_example(project)
    project.python(f"""{VISIT}
from types import SimpleNamespace

async def user_of_session(session):
    return session and SimpleNamespace(is_admin=session == "admin")

{FASTAPI}
codes = [visit(app, **c).status_code for c in ({{}}, {{"session": "user"}}, {{"session": "admin"}})]
assert codes == [403, 403, 200], codes
""")


def test_the_django_login(project):
    copy_example(project)
    project.run(TOOLS / "django-admin", "startproject", "mysite", ".")
    project.env["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
    project.write({"mysite/asgi.py": DJANGO}).run(sys.executable, "manage.py", "migrate")
    project.python(f"""{VISIT}
from mysite.asgi import application
from django.contrib.auth.models import User
from django.test import Client

def session_of(**fields):
    browser = Client()
    browser.force_login(User.objects.create_user(str(fields), **fields))
    return browser.cookies["sessionid"].value

assert visit(application).headers["location"] == "/admin/login/?next=/admin/jobs/"
assert visit(application, sessionid="made-up").status_code == 307
assert visit(application, sessionid=session_of(is_staff=False)).status_code == 307
assert visit(application, sessionid=session_of(is_staff=True)).status_code == 200
""")
