"""The model of the demo applications: any that speaks OpenAI's Chat Completions API."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from agno.models.base import Model
from agno.models.openai.like import OpenAILike

from demo.local_model import MODEL, local_model

DEFAULT = "gpt-5.2"


@contextmanager
def chosen_model(local: bool) -> Iterator[Model]:
    if local:
        with local_model() as url:
            yield OpenAILike(id=MODEL, api_key="none", base_url=url, max_tokens=500)
    else:
        yield _named_model()


def _named_model() -> Model:
    """Return the model that the environment names, or exit and say what to set."""
    key, url = os.environ.get("OPENAI_API_KEY"), os.environ.get("OPENAI_BASE_URL")
    if not key and not url:
        sys.exit(
            "This demo needs a model that can call tools. Set OPENAI_API_KEY for OpenAI, or OPENAI_BASE_URL for a\n"
            f"compatible server. OPENAI_MODEL names the model (default: {DEFAULT}).\n"
            "Or add --local, for a small model that runs here. `scripts/demo tour` needs none."
        )
    # A local server may want no key, but the client insists on one.
    return OpenAILike(id=os.environ.get("OPENAI_MODEL") or DEFAULT, api_key=key or "none", base_url=url or None)
