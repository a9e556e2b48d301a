"""The command's behaviour when standard output fails or its terminal closes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from whobenefits import Rule

CLI_COMMAND = [sys.executable, "-c", "from whobenefits.cli import main; main()"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("line", ["sql --rule x>5", "inspect t.csv", "--version", "find --help"])
def test_full_disk_prints_one_error_message(tmp_path, line, unbuffered):
    (tmp_path / "t.csv").write_text("x,y\n1,2\n3,4\n")
    with open("/dev/full", "w") as full_device:
        process = subprocess.run(
            [*CLI_COMMAND, *line.split()],
            stdout=full_device,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert process.returncode == 2
    (message,) = process.stderr.splitlines()
    assert message.startswith("Error: Cannot write to standard output: No space left")


def run_sql(rule_text, encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    command = [*CLI_COMMAND, "sql", "--rule", rule_text]
    return subprocess.run(command, capture_output=True, encoding=encoding, env=environment)


@pytest.mark.parametrize(
    ("rule_text", "encoding"), [("année > 1", "cp1252"), ('city = "東京"', "utf-8")]
)
def test_sql_is_written_in_the_encoding_of_standard_output(rule_text, encoding):
    assert run_sql(rule_text, encoding).stdout == Rule.parse(rule_text).to_sql() + "\n"


def test_unencodable_sql_exits_with_input_error():
    process = run_sql('city = "東京"', "cp1252")
    assert (process.returncode, process.stdout) == (2, "")
    assert "PYTHONIOENCODING" in process.stderr


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")
@pytest.mark.parametrize(
    ("handler", "expected_status", "expected_files"),
    [("SIG_DFL", 129, []), ("SIG_IGN", 0, ["out.csv"])],
    ids=["terminal", "nohup"],
)
def test_sighup_leaves_no_temporary_file(tmp_path, handler, expected_status, expected_files):
    script = f"import signal; signal.signal(signal.SIGHUP, signal.{handler}); {CLI_COMMAND[-1]}"
    with subprocess.Popen(
        [sys.executable, "-c", script, "apply", "-", "--rule", "x > 1", "--out", "out.csv"],
        stdin=subprocess.PIPE,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as process:
        while not list(tmp_path.glob("*/input")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGHUP)
        process.communicate(b"x,y\n1,2\n3,4\n", timeout=60)
    assert process.returncode == expected_status
    assert [path.name for path in tmp_path.iterdir()] == expected_files
