"""Users of a running site: through its API, and through its pages."""

import re
from datetime import UTC, datetime, timedelta

import httpx

from tests.support.deployment.processes import TIMEOUT_SECONDS
from tests.support.waiting import until


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def unix(instant):
    """Convert one of the API's ISO 8601 times to Unix time."""
    return datetime.fromisoformat(instant).timestamp()


class Api(httpx.Client):
    """The REST API, as one user."""

    def __init__(self, url, token, verify=True):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/api/v1/", headers=headers, timeout=TIMEOUT_SECONDS, verify=verify)
        self.token = token

    def ok(self, method, path, body=None, **query):
        """Send a request that must succeed, and return its JSON."""
        response = self.request(method, path, json=body, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def results(self, path, **query):
        """Return the first page of a list."""
        return self.ok("GET", path, **query)["results"]

    def event_kinds(self, path):
        """Return the kinds of the events of the task or host at `path`."""
        return [event["kind"] for event in self.results(f"{path}/events/")]

    def upload(self, content):
        """Upload a file, and return the upload's id."""
        return self.post("uploads/", files={"file": ("file", content)}).json()["id"]

    def submit(self, host, script, /, *arguments, **fields):
        """Submit a Python script for `host`, and return the task's id. With `host=None` too, any host may run it."""
        body = {"command": ["python", "-c", script, *arguments], "host": host.id, "time_seconds": 120} | fields
        return self.ok("POST", "tasks/", body)["id"]

    def run(self, host, script, /, *arguments, **fields):
        """Submit a Python script, and return the task once it is final."""
        return self.final(self.submit(host, script, *arguments, **fields))

    def cancel(self, task_id):
        return self.ok("POST", f"tasks/{task_id}/cancel/")

    def task(self, task_id):
        return self.ok("GET", f"tasks/{task_id}/")

    def until(self, task_id, **wanted):
        """Wait until a task's fields have the `wanted` values, and return the task. Fail if it ends without them."""
        long_poll = {}

        def matching_task():
            task = self.ok("GET", f"tasks/{task_id}/", **long_poll)
            if all(task[name] == value for name, value in wanted.items()):
                return task
            assert not task["final"], task
            # The server answers the next request as soon as the state changes, and otherwise after a second.
            long_poll.update(state=task["state"], wait=1)
            return None

        return until(matching_task, every=0.05)

    def final(self, task_id):
        """Wait until a task is final, and return it."""
        task = self.ok("GET", f"tasks/{task_id}/", wait=60)
        assert task["final"], task
        return task

    def log(self, task_id):
        return self.get(f"tasks/{task_id}/log/").content

    def until_logged(self, task_id, text):
        until(lambda: text in self.log(task_id))

    def output(self, task_id, path):
        """Return the text of a file that a task wrote."""
        return self.get(f"tasks/{task_id}/outputs/{path}").text


class Browser(httpx.Client):
    """A visitor to the web pages, with cookies but without JavaScript."""

    def __init__(self, site):
        super().__init__(base_url=site.url, follow_redirects=True, timeout=TIMEOUT_SECONDS, verify=site.verify)
        self.headers["Origin"] = site.url

    def submit(self, page, action=None, **fields):
        """Open a page, and post its form."""
        self.get(page)
        return self.post(action or page, data=fields | {"csrfmiddlewaretoken": self.cookies["csrftoken"]})

    def set_password(self, password_link, password):
        """Follow a link from `gputide admin password-link`, which also signs in. Return the page that it ends on."""
        form_url = str(self.get(password_link).url)
        return self.submit(form_url, new_password1=password, new_password2=password)

    def make_token(self):
        """Make an API token for whoever is signed in."""
        page = self.submit("/tokens/", name="test")
        return re.search(r"gt_\w+", page.text)[0]
