import html
import inspect
import re
import textwrap

import pytest

import dsexplore as dx
from tests.support import finding


class Notebook:
    """Cells that run in IPython, in a folder of their own.

    A suggested tuning would take minutes, so its arguments are only held against those that the tuner takes.
    test_tunings.py runs one of each kind.
    """

    def __init__(self, shell):
        self.shell = shell
        self.shown = ""
        shell.display_formatter.active_types = ["text/plain", "text/html"]
        shell.displayhook.write_format_data = lambda forms, _: setattr(self, "shown", forms.get("text/html", ""))
        self.run("import dsexplore as dx")

    def run(self, cell):
        self.shell.rl_next_input = None
        done = self.shell.run_cell(textwrap.dedent(cell).lstrip("\n"), store_history=True)
        done.raise_error()
        return done.result

    def __getitem__(self, name):
        return self.shell.user_ns[name]

    def printed(self, result, code, pattern):
        """The part of a finding's fix that the pattern picks."""
        return textwrap.dedent(re.search(pattern, finding(result, code).fix)[1])

    def suggested(self):
        """The cells under the result that was shown last."""
        cells = re.findall(r'<p class="dsx-caption">[^<]*</p>\s*<pre class="dsx-code">(.*?)</pre>', self.shown, re.S)
        return list(map(html.unescape, cells))

    def follow(self, cell):
        """Run a suggested cell, and the cell that it adds, if it does. Gives the added one."""
        self.run(cell)
        if added := self.shell.rl_next_input:
            self.shell.run_cell(added).raise_error()
        return added


@pytest.fixture
def notebook(shell, tmp_path, monkeypatch):
    from dsexplore.verbs import function_for

    monkeypatch.chdir(tmp_path)

    def tune(target, **options):
        inspect.signature(function_for("tune", target, options)).bind(target, **options)

    monkeypatch.setattr(dx, "tune", tune)
    return Notebook(shell)
