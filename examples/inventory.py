"""Stock keeping for a small shop."""

import csv
from dataclasses import dataclass


@dataclass
class Item:
    name: str
    price: float
    qty: int


def load_items(path: str) -> list[Item]:
    """Read items from a CSV file with a header row."""
    with open(path, newline="") as file:
        rows = csv.DictReader(file)
        return [Item(row["name"], float(row["price"]), int(row["qty"])) for row in rows]


def total_value(items: list[Item]) -> float:
    """Return what the whole stock is worth."""
    return sum(item.price * item.qty for item in items)


def running_low(items: list[Item], limit: int = 5) -> list[str]:
    """Return the names of the items that should be ordered soon."""
    return sorted(item.name for item in items if item.qty < limit)


def sell(item: Item, amount: int) -> float:
    """Take an amount out of stock and return its price."""
    if amount > item.qty:
        raise ValueError(f"not enough {item.name} in stock")
    item.qty -= amount
    return item.price * amount
