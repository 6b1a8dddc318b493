"""Twenty varied JSON schemas, each of which allows only short answers, with a task for each."""


def record(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def text(most, least=0):
    return {"type": "string", "minLength": least, "maxLength": most}


def between(least, most, kind="integer"):
    return {"type": kind, "minimum": least, "maximum": most}


def several(items, least, most):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


FLAG = {"type": "boolean"}
POINT = record(x=between(-99, 99), y=between(-99, 99))

SCHEMAS = {
    "Describe a person.": record(name=text(20, 1), age=between(0, 120)),
    "Rate this: I loved it.": record(mood={"enum": ["good", "bad", "mixed"]}, sure=FLAG),
    "List some fruits.": several(text(12), 2, 4),
    "Give an address.": record(street=text(24), place=record(city=text(16), country=text(2, 2))),
    "Give a postal code.": record(code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{4}$"}),
    "Name a day.": record(day={"type": "string", "format": "date"}),
    "Make up an id.": record(id={"type": "string", "format": "uuid"}),
    "Give a probability.": record(p=between(0, 1, "number")),
    "Pick a number.": {"type": "integer", "exclusiveMinimum": -1000, "exclusiveMaximum": -17},
    "Describe a pet.": record(["age", "tame"], kind=text(10), age=between(0, 30), tame=FLAG),
    "Give a nickname or none.": record(nickname={"type": ["string", "null"], "maxLength": 12}),
    "Answer or fail.": {"anyOf": [record(answer=text(16)), record(error=between(400, 599))]},
    "Draw a line.": {"$defs": {"point": POINT}}
    | record(start={"$ref": "#/$defs/point"}, end={"$ref": "#/$defs/point"}),
    "Give a name, a count and a flag.": {
        "type": "array",
        "prefixItems": [text(8), between(1, 9), FLAG],
        "items": False,
        "minItems": 3,
    },
    "Write a 2 by 2 matrix.": several(several(between(0, 9), 2, 2), 2, 2),
    "Order something.": record(items=several(record(sku=text(6), count=between(1, 5)), 1, 2)),
    "Pick a value.": {"enum": [None, True, 1.5, 'a "quoted" \\ word', [1, 2], {"k": "é"}]},
    "Grüße auf Deutsch.": record(**{"größe": between(1, 3), "a b/c": text(10), "😀": FLAG}),
    "Describe a shape.": {
        "oneOf": [
            record(kind={"const": "circle"}, radius=between(1, 50)),
            record(kind={"const": "box"}, corner=POINT),
        ]
    },
    "Write a short greeting.": text(30, 5),
}
