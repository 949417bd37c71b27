"""The model of the demo applications: any that speaks OpenAI's Chat Completions API."""

import os
import sys

from agno.models.base import Model
from agno.models.openai.like import OpenAILike

DEFAULT = "gpt-5.2"


def chosen_model() -> Model:
    """Return the model that the environment names, or exit and say what to set."""
    key, url = os.environ.get("OPENAI_API_KEY"), os.environ.get("OPENAI_BASE_URL")
    if not key and not url:
        sys.exit(
            "This demo needs a model that can call tools. Set OPENAI_API_KEY for OpenAI, or OPENAI_BASE_URL for a\n"
            f"compatible server. OPENAI_MODEL names the model (default: {DEFAULT}). `scripts/demo tour` needs none."
        )
    # A local server may want no key, but the client insists on one.
    return OpenAILike(id=os.environ.get("OPENAI_MODEL") or DEFAULT, api_key=key or "none", base_url=url or None)
