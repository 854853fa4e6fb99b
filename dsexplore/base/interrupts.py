"""An interrupt that dsexplore catches, to keep what it has measured, still has to stop Run All."""

import sys
from typing import Any

from dsexplore.base.usercode import ipython_shell, root_cause

MESSAGE = "This cell was interrupted, so its result is partial and the cells after it were not run."


class Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return [MESSAGE]


def stop_after_cell() -> None:
    """Call it where an interrupt is caught. The notebook's cell runs to its end, and then counts as failed."""
    shell = ipython_shell()
    running = shell and shell.displayhook.exec_result
    caught = sys.exc_info()[1]
    # A library may have wrapped it. A subclass is no wish of the user's: that is how a limit ends a block.
    if not running or caught is None or type(root_cause(caught)) is not KeyboardInterrupt:
        return

    def fail(ended: Any) -> None:
        if ended is not running:
            return
        shell.events.unregister("post_run_cell", fail)
        if ended.success:
            ended.error_in_exec = Interrupted(MESSAGE)
            shell.showtraceback((Interrupted, ended.error_in_exec, None))

    shell.events.register("post_run_cell", fail)
