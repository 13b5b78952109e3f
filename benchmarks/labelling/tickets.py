"""Made-up support tickets, and labels for them that share long prefixes."""

import random
from itertools import product

SUBJECTS = (
    "debit card",
    "credit card",
    "bank transfer",
    "cash withdrawal",
    "direct debit",
    "mobile app",
    "savings account",
)
PROBLEMS = {
    "was declined": "My {} got refused today and I can't see why.",
    "is still pending": "I have waited four days and my {} has not gone through yet.",
    "was charged twice": "The same amount shows up two times for my {}.",
    "has an unknown fee": "What is this extra charge that came with my {}?",
    "has a wrong exchange rate": "I was abroad and the rate on my {} looks far too low.",
    "needs cancelling": "Please stop my {}, I no longer want it.",
    "needs a higher limit": "Can you raise the maximum on my {}?",
    "needs a refund": "I want my money back for the {} from last week.",
    "is not recognised": "There is a {} entry on my statement that wasn't me.",
    "is blocked": "It says that my {} is frozen. How do I unlock it?",
    "needs setting up": "How do I get started with a {}?",
}
LABELS = [f"{subject} {problem}" for subject, problem in product(SUBJECTS, PROBLEMS)]
_GREETINGS = "", "Hello. ", "Hi there, quick question. ", "This is urgent! "


def ticket(draw: random.Random, subject: str | None = None, problem: str | None = None) -> str:
    text = PROBLEMS[problem or draw.choice(list(PROBLEMS))].format(subject or draw.choice(SUBJECTS))
    return draw.choice(_GREETINGS) + text
