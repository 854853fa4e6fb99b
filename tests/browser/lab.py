"""A real Jupyter server on loopback, and a notebook in it that Playwright drives.

FRONT_END=notebook opens it in Notebook 7 in place of JupyterLab, and FIREFOX names a Firefox to take Chromium's place.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import Error, expect, sync_playwright

from dsexplore.measure.child import kill_tree
from tests.support import missing_program

expect.set_options(timeout=30_000)
IDLE = """() => {
  const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
  return kernel?.status === "idle" && kernel.connectionStatus === "connected";
}"""
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false"},
}
FRONT_END, FIREFOX = os.environ.get("FRONT_END") or "lab", os.environ.get("FIREFOX")
ADDRESSES = {"lab": "/lab/workspaces/w{name:.8}/tree/{name}", "notebook": "/notebooks/{name}"}
WIDE, NARROW = {"width": 1280, "height": 1400}, {"width": 760, "height": 1400}
CELLS = "jupyterapp.shell.currentWidget.content.model.sharedModel.cells"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Lab:
    def __init__(self, folder, url, token, browser):
        self.folder, self.url, self.token, self.browser = folder, url, token, browser

    @contextmanager
    def notebook(self, cells=(), copy_of=None, init_script="", without=None, front_end=FRONT_END):
        name = f"{secrets.token_hex(4)}.ipynb"
        content = nbformat.read(copy_of, 4) if copy_of else nbformat.v4.new_notebook()
        content.cells = [cell for cell in content.cells if not (without and without in cell.source)]
        content.cells += [nbformat.v4.new_code_cell(cell) for cell in cells]
        content.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(content, self.folder / name)
        with self._page(ADDRESSES[front_end].format(name=name), self.folder / name, init_script) as notebook:
            yield notebook

    def start_page(self):
        """The notebook that the server opens by itself."""
        return self._page("/", None, "")

    @contextmanager
    def _page(self, address, path, init_script):
        context = self.browser.new_context(viewport=WIDE)
        if not FIREFOX:  # which has a preference for that
            context.grant_permissions(["clipboard-read", "clipboard-write"])
        try:
            context.add_init_script(init_script)
            page = context.new_page()
            notebook = Notebook(page, path)
            page.goto(f"{self.url}{address}?token={self.token}")
            notebook.wait()
            yield notebook
            assert not notebook.errors, [(error.message, error.stack) for error in notebook.errors]
            page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        finally:
            context.close()


class Notebook:
    def __init__(self, page, path):
        self.page, self.path, self.errors = page, path, []
        page.set_default_timeout(120_000)
        page.on("pageerror", self._note_error)

    def _note_error(self, error):
        is_notebook_7s = "schema" in error.message and "/notebooks/" in self.page.url  # as it loads its settings
        if not is_notebook_7s:
            self.errors.append(error)

    def wait(self):
        self.page.wait_for_function(IDLE)
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def run_all(self):
        self.command("notebook:run-all-cells")
        self.wait()
        outputs = self.page.evaluate(f"{CELLS}.flatMap((cell) => cell.getOutputs?.() ?? [])")
        errors = ["\n".join(output["traceback"]) for output in outputs if output["output_type"] == "error"]
        assert not errors, errors[0]

    def run(self, index, wait=True):
        self.page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
        if wait:
            self.command("notebook:run-cell")
        else:
            self.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell') }")

    def sources(self):
        return self.page.evaluate(f"{CELLS}.map((cell) => cell.getSource())")

    def python(self, expression):
        """The repr of an expression in the notebook's kernel."""
        reply = self.page.evaluate(
            """async (value) => {
              const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
              return (await kernel.requestExecute({ code: "", user_expressions: { value } }).done).content;
            }""",
            expression,
        )["user_expressions"]["value"]
        assert reply["status"] == "ok", reply
        return reply["data"]["text/plain"]

    def theme(self, name, is_busy=False):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(f'body[data-jp-theme-name="JupyterLab {name}"]', state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached") if is_busy else self.wait()

    def photograph(self, name, locator, is_busy=False):
        """With SCREENSHOTS set to a folder, saves how a widget looks in both themes, and in a narrow window."""
        if folder := os.environ.get("SCREENSHOTS"):
            for theme in ("Dark", "Light"):
                self.theme(theme, is_busy)
                locator.screenshot(path=Path(folder) / f"{name}-{theme.lower()}.png")
            self.page.set_viewport_size(NARROW)
            locator.screenshot(path=Path(folder) / f"{name}-narrow.png")
            self.page.set_viewport_size(WIDE)


def launch(playwright):
    if FIREFOX:  # a stock one, over WebDriver BiDi
        preferences = {"dom.events.testing.asyncClipboard": True, "network.dns.disabled": True}
        program = shutil.which(FIREFOX) or FIREFOX
        return playwright.firefox.launch(channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences)
    names = ("chromium", "chromium-browser", "google-chrome")
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    # The last one keeps the browser from looking up any host but ours.
    flags = ["--disable-quic", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    try:
        return playwright.chromium.launch(executable_path=program, args=flags)
    except Error as error:
        missing_program(f"Chromium does not start; install it or set CHROMIUM: {str(error).splitlines()[0]}")


@contextmanager
def jupyterlab(folder, python=sys.executable):
    port, token = free_port(), secrets.token_hex(16)
    names = ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")
    environment = {name: str(folder / ".state" / name) for name in (*names, "JUPYTER_DATA_DIR", "IPYTHONDIR")}
    # Every output is drawn, also off the screen, and no pop-up covers one.
    for plugin, values in SETTINGS.items():
        path = Path(environment["JUPYTERLAB_SETTINGS_DIR"]) / f"@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    flags = (
        f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --IdentityProvider.token={token} "
        "--expose-app-in-browser --LabApp.news_url=None --LabApp.extension_manager=readonly "
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate "
        "--JupyterNotebookApp.expose_app_in_browser=True"
    )
    with sync_playwright() as playwright, (folder / ".log").open("w") as log:
        browser = launch(playwright)
        command = [python, "-m", "jupyterlab", *flags.split()]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log)
        try:
            url = f"http://127.0.0.1:{port}"
            for _ in range(600):
                try:
                    urllib.request.urlopen(f"{url}/api/status?token={token}", timeout=5).close()
                    break
                except OSError:
                    assert server.poll() is None, (folder / ".log").read_text()
                    time.sleep(0.1)
            yield Lab(folder, url, token, browser)
        finally:
            browser.close()
            kill_tree(server.pid, has_group=False)
            server.wait()
