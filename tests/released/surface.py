"""A public surface as a flat table, and what breaks when one table takes the place of another.

Each key is a path such as `python > toolrelay > Client > run > tools`. Its value holds the facts
that a caller may rely on, such as a default or a position.
"""

from prometheus_client.parser import text_string_to_metric_families

STEP = " > "

_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_ANY_TYPE = {"array", "boolean", "integer", "null", "number", "object", "string"}


def breaks(old, new):
    """A sentence for each change that could break a program written against `old`."""
    for path, was in old.items():
        owner = path.rpartition(STEP)[0]
        if path in new:
            for fact in sorted(was.keys() | new[path].keys()):
                before, after = was.get(fact), new[path].get(fact)
                if not _still_holds(fact, before, after):
                    yield f"{path}: {fact} was {before!r}, and is {after!r}"
        elif owner in new or owner not in old:
            yield f"{path} is gone"
    for path in new.keys() - old.keys():
        if new[path].get("required") and path.rpartition(STEP)[0] in old:
            yield f"{path} is new, and required"


def _still_holds(fact, before, after):
    """None stands for a fact that is absent."""
    # A limit on callers may loosen or go, but it may not appear or tighten.
    if fact in ("required", "choices", *_UPPER_BOUNDS, *_LOWER_BOUNDS):
        if after is None or before is None:
            return after is None
        if fact == "choices":
            return set(before) <= set(after)
        return after <= before if fact in _LOWER_BOUNDS else after >= before
    # A promise to callers may appear, but it may not go or change.
    if before is None or after is None:
        return before is None
    if fact == "accepts":
        return set(before) <= set(after)
    return set(after) <= set(before) if fact == "gives" else before == after


def of_metrics(text, *, may_be_empty=False):
    """A new metric may have no sample. If an old one has none, its labels count as gone."""
    surface = {}
    for family in text_string_to_metric_families(text):
        path = f"metrics{STEP}{family.name}"
        labels = sorted({label for sample in family.samples for label in sample.labels})
        assert family.samples or may_be_empty, (
            f"{family.name} has no sample that could show its labels."
        )
        surface[path] = {"type": family.type}
        surface |= {f"{path}{STEP}{label}": {} for label in labels}
        bounds = {sample.labels.get("le") for sample in family.samples} - {None}
        surface |= {f"{path}{STEP}le{STEP}{bound}": {} for bound in bounds}
    return surface


def of_settings(schemas):
    """From each variable's JSON Schema."""
    return dict(
        entry
        for variable, schema in schemas.items()
        for entry in _Schemas({}).read(f"settings{STEP}{variable}", schema, sent=True)
    )


def of_routes(document):
    """From an OpenAPI document."""
    schemas, surface = _Schemas(document["components"]["schemas"]), {}
    for url, methods in document["paths"].items():
        for method, operation in methods.items():
            path = f"routes{STEP}{method.upper()} {url}"
            # Generated clients name their methods after it.
            surface[path] = {"operationId": operation.get("operationId")}
            for parameter in operation.get("parameters", ()):
                where = f"{path}{STEP}{parameter['in']} {parameter['name']}"
                required = parameter.get("required")
                surface.update(schemas.read(where, parameter["schema"], True, required))
            body = operation.get("requestBody", {})
            for media_type, content in body.get("content", {}).items():
                where = f"{path}{STEP}{media_type}"
                surface.update(schemas.read(where, content["schema"], True, body.get("required")))
            for status, response in operation["responses"].items():
                surface[f"{path}{STEP}{status}"] = {}
                for media_type, content in response.get("content", {}).items():
                    where = f"{path}{STEP}{status}{STEP}{media_type}"
                    surface.update(schemas.read(where, content.get("schema", {}), sent=False))
    return surface


class _Schemas:
    def __init__(self, named):
        self._named = named

    def read(self, path, schema, sent, required=False, within=()):
        """The entries for a value that callers send, or else for one that they are given."""
        forms = list(self._forms(schema))
        types = set().union(*({form["type"]} if "type" in form else _ANY_TYPE for form in forms))
        if sent:
            facts = {"accepts": sorted(types), "required": required or None}
            facts |= {"default": schema.get("default")}
            limited = [form for form in forms if form.get("type") != "null"]
            for bound in (*_UPPER_BOUNDS, *_LOWER_BOUNDS):
                facts[bound] = next((form[bound] for form in limited if bound in form), None)
            if all("enum" in form or "const" in form for form in limited):
                choices = (form.get("enum") or [form["const"]] for form in limited)
                facts["choices"] = [choice for some in choices for choice in some]
        else:
            facts = {"gives": sorted(types), "always": required or None}
        yield path, facts

        for form in forms:
            if form in within:  # A schema that contains itself.
                continue
            if isinstance(items := form.get("items"), dict):
                yield from self.read(f"{path}{STEP}[]", items, sent, False, (*within, form))
            for name, field in form.get("properties", {}).items():
                needed = name in form.get("required", ())
                yield from self.read(f"{path}{STEP}{name}", field, sent, needed, (*within, form))

    def _forms(self, schema):
        if "$ref" in schema:
            yield from self._forms(self._named[schema["$ref"].rpartition("/")[2]])
        elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
            for alternative in alternatives:
                yield from self._forms(alternative)
        else:
            yield schema
