import sys

import pytest

from tilewright.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capfd, threads):
    """Runs a command line in this process, which is quicker than in a new one, and gives all its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, status=0, **environment):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit:
            patch.setattr(sys, "argv", ["tilewright", *map(str, arguments)])
            for name, value in environment.items():
                patch.setenv(name, value)
            main()
        output, code = "".join(capfd.readouterr()), exit.value.code
        if isinstance(code, str):  # which Python would print
            output, code = f"{output}{code}\n", 1
        assert code == status, output
        return output

    return run
