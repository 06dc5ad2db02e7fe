"""An agent that does the task through Warmline: agent_on_warmline.py JOB turns|plan fresh|memo CONFIG"""

import json
import sys
from pathlib import Path

import warmline


def main(job, way, memo, config):
    calls = [(f"{server}__{tool}", args) for server, tool, args in json.loads(Path(job).read_text())["calls"]]
    fresh = memo == "fresh"
    with warmline.connect(config=config) as client:
        if way == "turns":
            values = [client.call(tool, args, fresh=fresh).value for tool, args in calls]
        else:
            steps = {
                f"s{n}": {"tool": tool, "args": args, "fresh": fresh} for n, (tool, args) in enumerate(calls)
            }
            values = client.run({"steps": steps, "output": [{"$from": step} for step in steps]}).output
        print(
            json.dumps([each["content"] if isinstance(each, dict) else each for each in values]), flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
