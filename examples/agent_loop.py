"""A whole agent loop that survives crashes and never overflows.

It needs the `openai` extra, OPENAI_API_KEY, and a warmline.yaml with a server named `git`:

    MODEL=gpt-4.1 python examples/agent_loop.py

OPENAI_BASE_URL names any compatible endpoint. `warmline sessions show ticket-17` prints what happened.
"""

import os

from openai import OpenAI

import warmline

MODEL = os.environ["MODEL"]

with OpenAI() as llm, warmline.connect() as wl:
    chat = wl.session("ticket-17")
    chat.append({"role": "user", "content": "Why did the build break?"})
    while True:
        request = chat.assemble(tools=["git__*"]).request
        chat.append(llm.chat.completions.create(model=MODEL, **request).choices[0].message)
        if not chat.run_tools():
            break
    print(chat.history().messages[-1]["content"])
