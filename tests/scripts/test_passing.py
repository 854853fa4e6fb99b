"""What passes through to a command, with scripts that do without torch."""

import os
import signal
import subprocess
import sys
import venv

import pytest
from IPython.core.error import UsageError

import dsexplore as dx
from dsexplore.scripts.inside.hook import BOOT
from dsexplore.scripts.job import escape_under
from dsexplore.scripts.memory import JobMemory
from tests.scripts.support import CLI, environment
from tests.support import codes, finding, linux_only, slow

pytestmark = [slow, linux_only]
ECHO = """
import sys, sitecustomize
print(input().upper(), sitecustomize.MARK, sys.argv[1:], any("boot" in path for path in sys.path))
sys.exit(3)
"""
LISTENER = """
import os, signal
numbers = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
signal.alarm(250)
print("ready", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGTERM:
    print(number.name, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_input_output_status_and_the_users_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'mine'")
    (tmp_path / "echo.py").write_text(ECHO)
    words = [*CLI, "-o", "run.json", "--", sys.executable, "-m", "echo", "-o", "a b", "--"]
    options = {"env": environment(tmp_path), "cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run(words, input="hello\n", **options)
    assert (done.returncode, done.stdout) == (3, "HELLO mine ['-o', 'a b', '--'] False\n")
    run = dx.load(tmp_path / "run.json")
    assert run.verdict.startswith("The command exited with status 3. Not checked") and run.verdict in done.stderr


def test_a_signal_arrives_once_whether_it_went_to_dsexplore_or_to_the_group(tmp_path):
    words = [*CLI, "-o", tmp_path, "--", sys.executable, "-c", LISTENER]
    options = {"env": environment(), "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(words, **options) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "SIGUSR1\n"
        os.killpg(process.pid, signal.SIGUSR2)
        assert process.stdout.readline() == "SIGUSR2\n"
        process.terminate()
        assert process.stdout.read() == ""
    assert process.returncode == 128 + signal.SIGKILL
    assert "OOM killer" in finding(dx.load(tmp_path), "script-failed").fix


def test_a_bash_script_may_replace_the_python_path(tmp_path, capsys):
    (tmp_path / "modules.sh").write_text("mine=yes")
    (tmp_path / "job.sh").write_text(f"""
        set -eu
        export PYTHONPATH={tmp_path}
        {sys.executable} -c 'import sys; print("dsexplore" in sys.modules, sys.path[1])'
        false | true
        echo "$mine ${{PIPESTATUS[0]}}"
    """)
    assert dx.profile_script([f"BASH_ENV={tmp_path / 'modules.sh'}", "bash", tmp_path / "job.sh"]).exit_status == 0
    assert capsys.readouterr().out == f"True {tmp_path}\nyes 1\n"


LAUNCH = """
set -Euo pipefail
trap 'echo "failed with $?"' ERR
PYTHONPATH=/a python paths.py
A="x y" PYTHONPATH="$(dirname "$0")/b":${PYTHONPATH:-} B=$(echo a b) "$PYTHON" paths.py | cat
PYTHONPATH=/c python -c 'import os; print(os.getpid())' > pid &
wait $! && [ $! = "$(cat pid)" ] && echo "has its own id"
main() {
    export PYTHONPATH=${PYTHONPATH:-/default}
    python paths.py
    (PYTHONPATH=/d python paths.py; echo "the subshell goes on")
}
main
[[ abc =~ (b) ]] && PYTHONPATH=/e python paths.py "${BASH_REMATCH[1]}" "$_"
echo typed | PYTHONPATH=/f python -c 'print(input()); exit(3)'
PYTHONPATH=/g python -c 'exit(4)'
bash -c 'PYTHONPATH=/i python -c "import os; print(os.getpid() == $$)"'
bash -c 'trap "echo last" EXIT; PYTHONPATH=/j python -c pass'
type -t python
tidy() { trap 'echo returned; trap - RETURN' RETURN; inner; echo "still inside"; }
inner() { :; }
tidy
readonly PYTHONPATH=/h
echo end
"""
PATHS = """
import sys
print(sys.argv[1:], [path for path in sys.path[1:3] if "python" not in path])
print("dsexplore" in sys.modules, file=sys.stderr)
"""


def test_a_launch_script_does_the_same_and_is_followed_however_it_sets_the_python_path(tmp_path, monkeypatch, capsys):
    (tmp_path / "launch.sh").write_text(LAUNCH)
    (tmp_path / "paths.py").write_text(PATHS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    alone = subprocess.run(["bash", "launch.sh"], capture_output=True, text=True, check=True)
    assert dx.profile_script("launch.sh").exit_status == 0
    output, errors = capsys.readouterr()
    assert output == alone.stdout and errors.count("True") == 5
    dx.profile_script("cd . && PYTHONPATH=/a python paths.py")
    assert "True" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "option", "words"), [("src", "-u", "PYTHONPATH replaced"), (BOOT, "-I", "with -I"), (BOOT, "-u", "")]
)
def test_a_python_that_escapes_is_named(tmp_path, path, option, words):
    (tmp_path / "wait.py").write_text("print(flush=True); input()")
    line = f"PYTHONPATH={path} {sys.executable} {option} wait.py; true"
    with subprocess.Popen(["sh", "-c", line], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        escape = escape_under(shell.pid)
        shell.communicate(b"\n")
    assert words in escape and bool(escape) == bool(words)


def test_another_environment_needs_neither_dsexplore_nor_psutil(tmp_path, monkeypatch, capsys):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "torch.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    dx.profile_script(
        [tmp_path / "other/bin/python", "-c", "import torch, psutil; print(psutil.Process().is_running())"]
    )
    assert capsys.readouterr().out == "True\n"


def test_seconds_end_a_command_that_has_no_loop():
    run = dx.profile_script("sleep 30 | cat", seconds=0.01)
    assert run.ending == "stopped" and codes(run) == ["not-checked"]


def test_a_rank_that_another_has_started_is_not_its_worker():
    with subprocess.Popen(
        ["sh", "-c", "sh -c 'echo $$; read line'; true"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        second = int(first.stdout.readline())
        memory = JobMemory()
        memory.member(first.pid).rank = 0
        assert list(memory.sample(0)[first.pid].added) == [second]
        memory.member(second).rank = 1
        assert not memory.sample(1)[first.pid].added
        assert [row["rank"] for row in memory.rows()] == [0, 0, 1]
        for pid in (first.pid, second):
            memory.remove(pid)


def test_the_magic_leaves_the_commands_flags_to_it(shell, tmp_path, capsys):
    (tmp_path / "a.py").write_text("import sys; print(sys.argv[1:])")
    line = f"run --seconds 200 -o {tmp_path / 'a.json'} {tmp_path / 'a.py'} --seconds 'a b' -o {{x}}"
    run = shell.run_line_magic("dsexplore", line)
    assert capsys.readouterr().out == "['--seconds', 'a b', '-o', '{x}']\n"
    assert dx.load(tmp_path / "a.json").exit_status == run.exit_status == 0
    for line in ("run", "run --seconds 5", "run --seconds soon a.py", "run no-such-program"):
        with pytest.raises(UsageError):
            shell.run_line_magic("dsexplore", line)


def test_a_python_that_lacks_what_we_need_runs_on_and_is_not_checked(tmp_path, capsys):
    (tmp_path / "torch.py").touch()
    run = dx.profile_script([f"PYTHONPATH={tmp_path}", sys.executable, "-c", "import torch; print('went on')"])
    assert capsys.readouterr().out == "went on\n"
    assert "A process was not followed" in finding(run, "not-checked").message


def test_what_cannot_work_is_refused_before_the_command_runs(tmp_path):
    command = f"touch {tmp_path / 'ran'}"
    (tmp_path / "notes.txt").touch()
    for options in ({"seconds": 0}, {"output": tmp_path / "notes.txt"}, {"output": tmp_path / "notes.txt/a.json"}):
        with pytest.raises(dx.OptionError):
            dx.profile_script(command, **options)
    for options in ({"loader": "train"}, {"workers": 2}, {"epochs": 0}, {"memory_budget": "much"}):
        with pytest.raises(dx.OptionError):
            dx.tune_script(command, **options)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("command", "words"), [("false", "exited with status 1"), ("true", "no process was seen")])
def test_a_script_that_never_reaches_a_loader_is_not_tuned(command, words):
    with pytest.raises(dx.DsexploreError, match=words):
        dx.tune_script(command)
