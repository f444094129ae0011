"""The images in a run's results, as parts of the messages that the model is sent."""

import base64
from contextlib import suppress
from typing import Any

from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import FileInfo
from toolrelay.redis.errors import NotFound
from toolrelay.store.files import Files

Parts = dict[str, list[dict[str, Any]]]
"""What follows the text of each tool message that has images, by `tool_call_id`."""

# In base64, these come to Anthropic's 5 MB for an image, and to less than its 32 MB for a request.
MAX_IMAGE_BYTES = 3_750_000
_MAX_TOTAL_BYTES = 16_000_000
_MAX_IMAGES = 20


async def load_images(files: Files, transcript: Transcript) -> Parts:
    """The newest images that fit in a request. The model is told of the others."""
    parts: Parts = {}
    places, room = _MAX_IMAGES, _MAX_TOTAL_BYTES
    for call_id, images in reversed(transcript.images().items()):
        for image in reversed(images):
            if image.size > MAX_IMAGE_BYTES:
                part = _not_shown(image, "is too large to show")
            elif not places or image.size > room:
                part, places = (
                    _not_shown(image, "is no longer shown, since there are newer ones"),
                    0,
                )
            else:
                part, places, room = await _shown(files, image), places - 1, room - image.size
            parts.setdefault(call_id, []).insert(0, part)
    return parts


async def _shown(files: Files, image: FileInfo) -> dict[str, Any]:
    with suppress(NotFound):
        encoded = base64.b64encode(
            b"".join([chunk async for chunk in files.chunks(image)])
        ).decode()
        return {
            "type": "image_url",
            "image_url": {"url": f"data:{image.media_type};base64,{encoded}"},
        }
    return _not_shown(image, "is gone")


def _not_shown(image: FileInfo, why: str) -> dict[str, Any]:
    return {"type": "text", "text": f"(The image {image.id} {why}.)"}
