"""Short messages to a shop, put together from parts so that the right record for each is known."""

import random
from typing import Any

FIRST = ["Ana", "Tom", "Priya", "Kenji", "Zoë", "Łukasz", "Mei", "Omar", "Siobhán", "Dmitri", "Ngozi", "José"]
LAST = ["Novak", "Okafor", "Lindqvist", "O'Neill", "Müller", "van der Berg", "Nguyen", "Haddad", "García-Ruiz"]
CITIES = ["Porto", "Leeds", "San Diego", "Kraków", "São Paulo", "Osaka", "St. John's", "Zürich", "Cape Town"]
PRODUCTS = ["desk lamp", "kettle", "yoga mat", '27" monitor', "rain jacket", "USB-C cable", "office chair", "wok"]
PROBLEMS = {
    "billing": ["I was charged twice for {}", "the invoice for {} is too high", "I never got my refund for {}"],
    "shipping": ["{} never arrived", "{} went to the wrong address", "I am still waiting for {}"],
    "defect": ["{} broke after a day", "{} came with a crack", "{} smells of burning"],
}
URGENT = ["Please answer today!", "This is urgent.", "I need this fixed right now."]
CALM = ["No rush.", "Next week is fine.", "Reply whenever you can."]
QUOTED = {
    "customer_name": "The full name of the person who writes.",
    "city": "Where the writer lives.",
    "product": "The name of the item.",
    "order_number": "The order's code, or null if none is given.",
}


def schema(*, quotes: bool) -> dict[str, Any]:
    text = {"type": "string", "format": "quote"} if quotes else {"type": "string"}
    properties: dict[str, Any] = {name: text | {"description": meaning} for name, meaning in QUOTED.items()}
    properties["order_number"] |= {"type": ["string", "null"]}
    properties["problem_type"] = {"enum": list(PROBLEMS), "description": "What the complaint is about."}
    properties["is_urgent"] = {"type": "boolean", "description": "Whether the writer wants an answer at once."}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def message(draw: random.Random) -> tuple[str, dict[str, Any]]:
    """A text and its record. Most have a second name or city that is not the answer."""
    name = f"{draw.choice(FIRST)} {draw.choice(LAST)}"
    city, elsewhere = draw.sample(CITIES, 2)
    product, kind, urgent = draw.choice(PRODUCTS), draw.choice(list(PROBLEMS)), draw.random() < 0.5
    order = f"{draw.choice(['A', 'ZX', 'ord'])}-{draw.randrange(100, 99999)}" if draw.random() < 0.7 else None
    problem = draw.choice(PROBLEMS[kind]).format(f"the {product}" + (f" (order {order})" if order else ""))
    body = f"{problem[0].upper()}{problem[1:]}. {draw.choice(URGENT if urgent else CALM)}"
    text = draw.choice(
        [
            f"Hi, this is {name} from {city}. {body}",
            f"Dear {draw.choice(FIRST)},\n{body}\n{name}, {city}",
            f"{body} I moved from {elsewhere} to {city}. Thanks, {name}",
        ]
    )
    values = name, city, product, order, kind, urgent
    return text, dict(zip([*QUOTED, "problem_type", "is_urgent"], values, strict=True))


def messages(count: int, seed: int) -> list[tuple[str, dict[str, Any]]]:
    draw = random.Random(seed)
    return [message(draw) for _ in range(count)]
