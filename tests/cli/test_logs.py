import json

from warmline.cli.logs import read, render


def write(path, *numbers, end="\n"):
    with path.open("a") as file:
        file.write("\n".join(map(str, numbers)) + end)


def rotate(path):
    for age in (2, 1):
        if (older := path.with_suffix(f".log.{age}")).exists():
            older.rename(path.with_suffix(f".log.{age + 1}"))
    path.rename(path.with_suffix(".log.1"))


def take(lines, count):
    return [int(next(lines)) for _ in range(count)]


def test_tail_reaches_into_rotated_files(tmp_path):
    log = tmp_path / "daemon.log"
    for numbers in ((1, 2), (3, 4)):
        write(log, *numbers)
        rotate(log)
    write(log, 5)
    for last, expected in ((0, []), (1, [5]), (4, [2, 3, 4, 5]), (99, [1, 2, 3, 4, 5])):
        assert list(map(int, read(log, last, follow=False))) == expected


def test_following_loses_and_repeats_nothing_across_rotations(tmp_path):
    log = tmp_path / "daemon.log"
    write(log, 1)
    write(log, 2, end="")
    lines = read(log, 10, follow=True)
    assert take(lines, 1) == [1]
    write(log, 0, 3)
    for number in (4, 5):
        rotate(log)
        write(log, number)
    assert take(lines, 4) == [20, 3, 4, 5]
    lines.close()


def test_entry_is_one_line_with_its_traceback_underneath():
    entry = {"level": "error", "event": "a\x1b[2J", "request_id": "r1", "why": "x\ny", "exception": "T\nE"}
    assert render(entry, colour=False) == 'error   a\\x1b[2J  request_id=r1 why="x\\ny"\n    T\n    E'


def test_command_shows_local_time_and_tolerates_lines_that_are_not_json(cli, tmp_path):
    assert "no log" in cli("logs").stderr
    entry = {"timestamp": "2026-01-02T03:04:05.678Z", "level": "info", "event": "started"}
    (tmp_path / ".warmline").mkdir(exist_ok=True)
    write(tmp_path / ".warmline/daemon.log", json.dumps(entry), "plain words")
    shown = cli("logs", env={"TZ": "UTC-2"}).stdout
    assert shown == "2026-01-02 05:04:05.678 info    started\nplain words\n"
    assert json.loads(cli("logs", "-n1", "--json").stdout) == {"event": "plain words"}
