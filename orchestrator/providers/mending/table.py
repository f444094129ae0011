"""The refusals that can be mended. The first row that changes the request is tried first.

No row drops a restriction, or a parameter that toolrelay does not know, which may be a misspelling.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..params import token_cap
from ..records import Adjustment
from ..refusals import ASKS_FOR_RESPONSES, CONTEXT_WITH_REPLY, TOO_LARGE, any_of
from ..responses.body import NO_CHAT_FORMAT
from ..schemas import edition
from ..untrusted import as_count, as_json, as_object
from .complaints import Complaint
from .images import guesses, shown_images
from .memory import Scope

Tries = Iterator[Iterable[str]]
"""Each is a set of adjustments that may help."""

_ANYTHING = re.compile("")
_UNSUPPORTED = any_of(
    r"unsupported|(not|n't) (currently |yet )?support|deprecated",
    r"unknown|unrecogni[sz]ed|unexpected",
    r"not (permitted|allowed|available|accepted)|extra_forbidden|unavailable",
    r"only the default|may only be set|only \S+ is (allowed|supported)|must be unset",
)
_BOTH = any_of(r"\bboth\b|same time|simultaneous|only one of|together")
_CAP_REFUSED = any_of(_UNSUPPORTED.pattern, _BOTH.pattern)
_LACKING = any_of(r"missing|is required|must be passed back")
_TOOL_CHOICE = any_of(r"tool[_ ]?choice|forced (tool|function)")
_IMAGE = any_of(r"image|vision|multi-?modal|media[_ ]type|mime")
_BAD_VALUE = any_of(
    r"(invalid|unsupported|unexpected|unknown|wrong)[ _](value|type|variant)",
    r"match pattern|too (long|many)|should be a valid|more than",
)
_NO_VALUE_WILL_DO = any_of(r"only the default")
_ABOUT_THE_INPUT = any_of(r"\b(inputs?|prompt)\W{1,2}(tokens|length)|(input|prompt)_tokens")
_PIXELS = re.compile(r"(\d{3,5}) ?(?:pixels|px)\b")
_SMALLEST_CAP = 1000
_MANY_IMAGES = 20

_OPTIONAL_FIELDS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "logprobs", "top_logprobs"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "stop"),
    *("reasoning_effort", "verbosity", "parallel_tool_calls", "user", "safety_identifier"),
    # toolrelay adds these by itself.
    *("stream_options", "prompt_cache_key", "include", "store", "cache_control"),
)
_OPTIONAL_KEYWORDS = (
    *("$schema", "$id", "$comment", "title", "default", "examples", "deprecated", "const"),
    *("format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "uniqueItems", "contains", "minProperties", "maxProperties"),
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames"),
    *("dependentRequired", "dependentSchemas", "readOnly", "writeOnly"),
)


@dataclass(frozen=True, slots=True)
class Mending:
    name: str
    asked_by: re.Pattern[str]
    """What the server says."""
    tries: Callable[[Complaint], Tries]
    scope: Scope
    """The later requests that get it too."""
    guesses: bool = False
    """Each try takes the place of the last, where other rows' tries add up."""
    narrower: Callable[[Complaint], Scope | None] | None = None
    """The scope in place of `scope`, if the fault may lie with this request and not the server."""


def _just(*adjustments: str) -> Callable[[Complaint], Tries]:
    return lambda _: iter([adjustments])


def _responses(complaint: Complaint) -> Tries:
    if not complaint.config.api_chosen and complaint.request.api == "chat":
        yield [Adjustment.TO_RESPONSES]


def _choice(complaint: Complaint) -> Tries:
    if "allowed_tools" in as_object(complaint.prompt.tool_choice):
        yield [Adjustment.NO_ALLOWED_TOOLS]
    yield [Adjustment.NO_FORCED_CHOICE]
    yield [Adjustment.NO_TOOL_CHOICE]


def _cap_name(complaint: Complaint) -> Tries:
    names = {"max_tokens", "max_completion_tokens"}
    for refused in sorted(complaint.first_named(names, _CAP_REFUSED)):
        yield map(Adjustment.CAP_NAMED.of, names - {refused})


def _lower_cap(complaint: Complaint) -> Tries:
    sent = as_count(token_cap(complaint.request.body))
    if "(exclusive)" in complaint.words and (
        limit := complaint.limit_below(sent + 1, _SMALLEST_CAP)
    ):
        yield [Adjustment.MAX_TOKENS.of(limit - 1)]
    elif limit := complaint.limit_below(sent, _SMALLEST_CAP):
        yield [Adjustment.MAX_TOKENS.of(limit)]


def _context_size(complaint: Complaint) -> int:
    return int(complaint.words.removeprefix(CONTEXT_WITH_REPLY))


def _half_the_context(complaint: Complaint) -> Tries:
    """A long prompt is trimmed to the other half."""
    yield [Adjustment.MAX_TOKENS.of(_context_size(complaint) // 2)]


def _one_sampler(complaint: Complaint) -> Tries:
    if complaint.first_named(["top_p"], _BOTH):
        yield [Adjustment.ONE_SAMPLER]


def _fields(complaint: Complaint, saying: re.Pattern[str] = _UNSUPPORTED) -> Tries:
    if complaint.tool or ASKS_FOR_RESPONSES.search(complaint.words):
        return
    body = complaint.request.body
    params = complaint.config.model_params | complaint.prompt.params
    # "user" is also a role, which many refusals of a message name.
    sent = [n for n in _OPTIONAL_FIELDS if (n in body or n in params) and n != "user"]
    named = complaint.first_named(sent, saying)
    if not named and "messages" not in complaint.words:
        named = complaint.first_named(["user"], saying)
    if "encrypted content is not supported" in complaint.words.lower():
        named = {"include"}
    yield map(Adjustment.NO_FIELD.of, named)


def _fields_of_another_model(complaint: Complaint) -> Tries:
    if Adjustment.FALLBACK in complaint.settled:
        yield from _fields(complaint, _ANYTHING)


def _message_fields(complaint: Complaint) -> Tries:
    if not (complaint.tool or _LACKING.search(complaint.words)):
        named = complaint.first_named(complaint.extra_fields(), _ANYTHING)
        yield map(Adjustment.NO_MESSAGE_FIELD.of, named)


def _keywords(complaint: Complaint) -> Tries:
    if complaint.tool or re.search("schema|tools", complaint.words, re.I):
        quoted = re.findall(r"""[`'".]([$\w]+)(?=[`'":\\])""", complaint.words)
        named = {"pattern" if word == "regex" else word for word in quoted}
        yield map(Adjustment.NO_KEYWORD.of, named.intersection(_OPTIONAL_KEYWORDS))


def _schema_in_words(complaint: Complaint) -> Tries:
    if complaint.tool:
        yield [Adjustment.SCHEMA_IN_WORDS.of(edition(complaint.tool))]


def _fewer_images(complaint: Complaint) -> Tries:
    if count := len(shown_images(complaint.prompt.messages, complaint.settled)):
        limit = complaint.limit_below(count)
        yield [
            Adjustment.MAX_IMAGES.of(max(count // 2, min(count - 1, 8)) if limit is None else limit)
        ]


def _half_the_images(complaint: Complaint) -> Tries:
    count = len(shown_images(complaint.prompt.messages, complaint.settled))
    if count > 1:
        yield [Adjustment.MAX_IMAGES.of(count // 2)]
    else:
        yield from _every_image(complaint)


def _smaller_images(complaint: Complaint) -> Tries:
    for side in _PIXELS.findall(complaint.words)[-1:]:
        yield [Adjustment.MAX_SIDE.of(side)]


def _named_image(complaint: Complaint) -> Tries:
    part = as_json(complaint.part_named())
    images = shown_images(complaint.prompt.messages, complaint.settled)
    named = {image.digest for image in images if image.is_in(part)}
    if len(named) == 1:
        yield map(Adjustment.NO_IMAGE.of, named)


def _unnamed_image(complaint: Complaint) -> Tries:
    messages = complaint.prompt.messages
    if complaint.is_bad_request and not complaint.tool:
        for guess in guesses(messages, shown_images(messages, complaint.settled)):
            yield [Adjustment.NO_IMAGE.of(image.digest) for image in guess]


def _every_image(complaint: Complaint) -> Tries:
    images = shown_images(complaint.prompt.messages, complaint.settled)
    yield [Adjustment.NO_IMAGE.of(image.digest) for image in images]


def _format(complaint: Complaint) -> Tries:
    if complaint.first_named(["response_format", "json_schema"], _UNSUPPORTED) and (
        "invalid schema" not in complaint.words.lower()
    ):
        yield [NO_CHAT_FORMAT]
        yield [Adjustment.NO_FORMAT]


def _if_bad_request(tries: Callable[[Complaint], Tries]) -> Callable[[Complaint], Tries]:
    return lambda it: tries(it) if it.is_bad_request and not it.tool else iter(())


def _if_bad_value(scope: Scope) -> Callable[[Complaint], Scope | None]:
    return lambda it: (
        scope if _BAD_VALUE.search(it.words) and not _NO_VALUE_WILL_DO.search(it.words) else None
    )


def _if_input_counts(complaint: Complaint) -> Scope | None:
    return Scope.REQUEST if _ABOUT_THE_INPUT.search(complaint.words) else None


def _if_a_shorter_prompt_fits(complaint: Complaint) -> Scope | None:
    cap = as_count(token_cap(complaint.request.body))
    return Scope.REQUEST if cap < _context_size(complaint) else None


def _if_image_is_misplaced(complaint: Complaint) -> Scope | None:
    messages = complaint.prompt.messages
    roles = {messages[image.message].get("role") for image in shown_images(messages, frozenset())}
    return Scope.CONVERSATION if roles - {"user", "tool"} else None


MENDINGS = (
    Mending("only Responses", ASKS_FOR_RESPONSES, _responses, Scope.TENANT),
    # Calls that this model did not write, as after a fallback or a fork.
    Mending(
        "stale reasoning",
        any_of(
            r"encrypted[ _]content(?! is not supported)",
            r"signature.{0,20}thinking",
            r"thinking.{0,60}(signature|cannot be modified)",
            r"(corrupted|invalid) thought[ _]signature|thought[ _]signature is not valid",
            r"item with id .{0,200} not found",
            r"required ('reasoning'|following) item",
        ),
        _just(Adjustment.NO_NATIVES),
        Scope.REQUEST,  # The reply is marked, so that the same turns are not sent again.
    ),
    Mending(
        "unsigned calls",
        any_of(
            r"(missing|requir|must).{0,40}thought[ _]?signature",
            r"thought[ _]?signature.{0,40}(missing|required)",
        ),
        _just(Adjustment.SIGNED_CALLS),
        Scope.MODEL,
    ),
    Mending(
        "calls without reasoning",
        any_of(
            r"reasoning_content.{0,80}(missing|required|must be passed)",
            r"missing.{0,20}reasoning_content",
        ),
        _just(Adjustment.REASONING_CONTENT),
        Scope.MODEL,
    ),
    Mending(
        "calls without thinking",
        any_of(
            r"expected .?thinking.? or .?redacted_thinking", r"must start with a thinking block"
        ),
        _just(Adjustment.NO_FIELD.of("thinking")),
        Scope.REQUEST,
    ),
    Mending(
        "other call ids",
        any_of(r"tool[ _]call[ _]ids?.{0,200}(length (of )?9|9 (alphanumeric )?char|\{9\})"),
        _just(Adjustment.SHORT_IDS),
        Scope.MODEL,
    ),
    # The order and the parts of messages.
    Mending(
        "a user's message after a tool's",
        any_of(r"\buser\b.{0,40}(after|follow).{0,40}\btool\b", r"roles must alternate"),
        _just(Adjustment.NO_USER_AFTER_TOOL),
        Scope.MODEL,
    ),
    Mending(
        "the developer role",
        any_of(
            r"(role|variant|tag|value).{0,60}\bdeveloper\b",
            r"\bdeveloper\b.{0,40}(role|not one of)",
        ),
        _just(Adjustment.NO_DEVELOPER_ROLE),
        Scope.MODEL,
    ),
    Mending(
        "a file that is not a PDF",
        any_of(r"file_data|application/pdf|unsupported (mime|file) type|variant .file."),
        _just(Adjustment.FILES_AS_TEXT),
        Scope.TENANT,
    ),
    # Parameters.
    Mending("a tool choice", _TOOL_CHOICE, _choice, Scope.REASONING),
    Mending("the cap's name", _CAP_REFUSED, _cap_name, Scope.TENANT, guesses=True),
    Mending(
        "too high a cap",
        any_of(r"max_?(completion|output|new)?_?tokens"),
        _lower_cap,
        Scope.TENANT,
        narrower=_if_input_counts,
    ),
    Mending(
        "a cap that fills the context",
        re.compile(rf"\A{CONTEXT_WITH_REPLY} \d{{4,12}}\Z"),
        _half_the_context,
        Scope.PARAMS,
        narrower=_if_a_shorter_prompt_fits,
    ),
    Mending("two samplers", _BOTH, _one_sampler, Scope.TENANT),
    Mending(
        "an optional field",
        _UNSUPPORTED,
        _fields,
        Scope.REASONING,
        narrower=_if_bad_value(Scope.PARAMS),
    ),
    Mending("enforcing the answer's schema", _UNSUPPORTED, _format, Scope.TENANT),
    # Tools.
    Mending(
        "an argument's name",
        any_of(
            r"property (keys?|names?).{0,40}(should|must) (match|start)",
            r"invalid (property|parameter) (key|name)",
        ),
        _just(Adjustment.PLAIN_NAMES),
        Scope.MODEL,
    ),
    Mending(
        "a pattern without anchors",
        any_of(r"pattern must start with '\^'"),  # llama.cpp
        _just(Adjustment.NO_LOOSE_PATTERNS),
        Scope.TENANT,
    ),
    Mending(
        "strict tools",
        any_of(
            r"too many (strict tools|optional parameters|parameters with union)",
            r"(schema is too complex|grammar is too large)",
            r"\bstrict\b.{0,40}(not (supported|permitted)|unsupported)|support strict",
        ),
        _just(Adjustment.NO_STRICT),
        Scope.STRICT_TOOLS,
    ),
    Mending("a schema's keyword", _ANYTHING, _keywords, Scope.TENANT),
    Mending("one tool's schema", _ANYTHING, _schema_in_words, Scope.TENANT),
    # Images.
    Mending(
        "no images at all",
        any_of(
            r"(not|n't|no endpoints found that) support (image|vision|multi-?modal)s?"
            r"(_url| input| content|\.|,|$)",
            r"\b(images|image[ _](input|url|content)s?|vision) (is|are) (not|only) supported",
            r"not a (multi-?modal|vision) model|required for image input",
            r"variant .image_url.|content must be a string",
        ),
        _just(Adjustment.MAX_IMAGES.of(0)),
        Scope.TENANT,
        narrower=_if_image_is_misplaced,
    ),
    Mending(
        "large images among many",
        any_of(r"many-image"),
        _just(Adjustment.MAX_IMAGES.of(_MANY_IMAGES)),
        Scope.CONVERSATION,
    ),
    Mending(
        "too many images",
        any_of(
            r"too many images|too much media|number of images|image count",
            r"(at most|up to|maximum of|more than|contains|limit of) \d+ image",
        ),
        _fewer_images,
        Scope.TENANT,
    ),
    Mending(
        "too many pixels",
        any_of(r"(dimension|width|height|side)s?.{0,80}(exceed|max|at most).{0,80}\d ?(pixels|px)"),
        _smaller_images,
        Scope.TENANT,
    ),
    Mending("too large a request", re.compile(TOO_LARGE), _half_the_images, Scope.CONVERSATION),
    Mending("an image that is named", _IMAGE, _named_image, Scope.CONVERSATION),
    Mending("an image that is not named", _IMAGE, _unnamed_image, Scope.CONVERSATION, guesses=True),
    # Servers have too many ways to say these, so they are tried after any refusal.
    Mending(
        "a field in the history",
        _ANYTHING,
        _message_fields,
        Scope.TENANT,
        narrower=_if_bad_value(Scope.CONVERSATION),
    ),
    Mending(
        "a value that was meant for another model",
        _ANYTHING,
        _fields_of_another_model,
        Scope.CONVERSATION,
    ),
    Mending(
        "this answer's schema",
        _ANYTHING,
        _if_bad_request(_just(Adjustment.NO_FORMAT)),
        Scope.CONVERSATION,
    ),
    Mending("any image", _ANYTHING, _if_bad_request(_every_image), Scope.CONVERSATION),
)
