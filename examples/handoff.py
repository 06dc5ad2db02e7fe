"""A parent hands two tasks to two child processes. It needs no model: the children are plain code.

Run it in a folder where `warmline init` has been run:

    python examples/handoff.py
"""

import subprocess
import sys

import warmline

COUNT = {"type": "object", "properties": {"files": {"type": "integer"}}, "required": ["files"]}


def parent() -> None:
    with warmline.connect() as wl:
        chat = wl.session("survey")
        chat.append(
            {"role": "user", "content": "How many Python files are here, and how many Markdown pages?"}
        )
        chat.state.set("rule", "Read only; change nothing.", pin=True)
        opened = [
            chat.hand_off(
                f"Count the files that match {pattern}", budget=500, tools="files__glob", returns=COUNT
            )
            for pattern in ("**/*.py", "**/*.md")
        ]
        for each in opened:
            # A ticket is a secret, so it goes through a pipe and not on the command line.
            subprocess.run([sys.executable, __file__, "child"], input=each.ticket, text=True, check=True)
            print(f"{each.brief['task']}: {wl.handoff.wait(each.handoff).result['files']}")
        print(f"The parent's history now has {len(chat.history().messages)} messages.")


def child() -> None:
    with warmline.connect() as wl:
        job = wl.handoff.accept(sys.stdin.read())
        # With a model, this is the usual agent loop over wl.session(job.session).
        found = wl.call("files__glob", {"pattern": job.brief["task"].split()[-1]}).value
        wl.handoff.finish({"files": len(found)}, summary=f"The first few: {', '.join(found[:3])}")


if __name__ == "__main__":
    (child if sys.argv[1:] == ["child"] else parent)()
