"""Asking a model for a summary, and judging whether its answer is one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence

from warmline.base.errors import Unavailable
from warmline.config.settings import Summarizer
from warmline.context.models import prompt, provider
from warmline.context.models.chat import OpenAIChat
from warmline.context.models.converse import BedrockConverse
from warmline.context.models.provider import ModelReply, Provider, failure
from warmline.results.pruning import prune
from warmline.sessions.message import Message

MOST_REQUESTS = 8
"""For one summary."""

# Many models refuse a higher limit. The spare tokens are for reasoning, and for a model that runs over.
_MOST_OUTPUT = 4096
_SPARE_OUTPUT = 2048
_PROVIDERS: dict[str, Callable[[Summarizer], Provider]] = {"bedrock": BedrockConverse, "openai": OpenAIChat}


class ModelSummarizer:
    """Imports nothing and connects to nothing until the first summary."""

    def __init__(self, settings: Summarizer) -> None:
        self._settings = settings
        self._provider: Provider | None = None
        self._opening = asyncio.Lock()

    async def summarize(self, earlier: Sequence[str], messages: Sequence[Message], max_tokens: int) -> str:
        """One summary of the earlier summaries and then the messages, of at most `max_tokens`.

        Every failure is `Unavailable`, whose message quotes no credential and no part of the conversation.
        Cancelling returns at once.

        Each request folds in the summary so far. If that would take more than `MOST_REQUESTS`, the model is
        not asked, which is a failure too.
        """
        entries = await asyncio.to_thread(prompt.entries, messages)
        if len(entries) > MOST_REQUESTS * prompt.MOST_ENTRIES:
            fix = "Lower context.window, or compact more often."
            raise failure(f"was given {len(entries):,} entries, too many for one summary", fix)
        for start in range(0, len(entries) or 1, prompt.MOST_ENTRIES):
            batch = entries[start : start + prompt.MOST_ENTRIES]
            reply = await self._ask(await asyncio.to_thread(prompt.quote, earlier, batch), max_tokens)
            earlier = [await asyncio.to_thread(prune, _usable(reply), max_tokens)]
        return earlier[0]

    async def close(self) -> None:
        opened = self._provider
        self._provider = None
        if opened:
            await opened.close()

    async def _ask(self, transcript: str, max_tokens: int) -> ModelReply:
        limit = min(_MOST_OUTPUT, max_tokens + _SPARE_OUTPUT)
        try:
            opened = await self._open()
            async with asyncio.timeout(self._settings.timeout):
                return await opened.complete(prompt.instructions(max_tokens), transcript, limit)
        except Unavailable:
            raise
        except TimeoutError:
            raise provider.too_slow(self._settings.timeout) from None
        except ImportError as error:
            fix = f"Install it: pip install 'warmline[{self._settings.provider}]'."
            raise failure(f"needs the extra `{self._settings.provider}`", fix) from error
        except Exception as error:
            # Neither SDK checks a reply's shape, so a wrong one can surface as any exception.
            fix = f"Check the credentials, and that the endpoint speaks the {self._settings.provider} API."
            raise failure(
                f"gave no readable reply{provider.in_brackets(type(error).__name__)}", fix
            ) from None

    async def _open(self) -> Provider:
        async with self._opening:
            if self._provider is None:
                make = _PROVIDERS[self._settings.provider]
                self._provider = await provider.in_own_thread(lambda: make(self._settings))
            return self._provider


def _usable(reply: ModelReply) -> str:
    fix = "If that keeps happening, change context.summarizer.model."
    if reply.unfinished is not None:
        was = "was cut off" if reply.unfinished in ("length", "max_tokens") else "was stopped"
        raise failure(f"{was} before it finished{provider.in_brackets(reply.unfinished)}", fix)
    if not reply.text.strip():
        raise failure("answered with no text", fix)
    # JSON can spell a lone surrogate, which could not be stored.
    return reply.text.strip().encode(errors="replace").decode()
