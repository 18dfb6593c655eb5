"""Writes the tutorial's sample data: made-up support tickets of an online shop, with their teams.

Like real tickets, they put one problem in several ways of which some are rare, mention other
matters in passing, and have typing mistakes. So a model gets better with more of them.
"""

import csv
import random
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Problem(NamedTuple):
    """One reason to write to the shop."""

    team: str
    article: str
    """The help article that solves it."""
    wordings: str
    """The ways to put it, the most common first, with bars between them."""


PROBLEMS = (
    Problem(
        "billing",
        "Duplicate payments are reversed within five days.",
        "I was charged twice for the {item}|my statement shows the same amount two times"
        "|you took the money again|there is a second debit that I never approved",
    ),
    Problem(
        "billing",
        "Invoices can be downloaded under Orders.",
        "I need an invoice for the {item}|where can I get a receipt"
        "|my accountant wants a document with the VAT|please send proof of purchase",
    ),
    Problem(
        "billing",
        "Enter a discount code before you pay.",
        "my discount code was not applied|the voucher made no difference"
        "|the {item} cost more than advertised|what happened to the promised 20% off",
    ),
    Problem(
        "delivery",
        "Follow a late parcel with its tracking link.",
        "the {item} has not arrived|tracking has not moved for a week"
        "|still waiting, and nothing in the letterbox|the courier never showed up",
    ),
    Problem(
        "delivery",
        "The shipping address can be changed until dispatch.",
        "I gave the wrong shipping address|can you send the {item} to my office"
        "|we have moved house since then|please leave it with a neighbour",
    ),
    Problem(
        "delivery",
        "Missing items follow in a separate parcel.",
        "the {item} was missing from the parcel|only half of my order came"
        "|the box was empty|I ordered three and got two",
    ),
    Problem(
        "returns",
        "Send anything back within 30 days, with a free label.",
        "I want to return the {item}|how do I send something back"
        "|I have changed my mind about it|it was a gift and she has one already",
    ),
    Problem(
        "returns",
        "Exchanges for another size or colour are free.",
        "can I exchange the {item}|I need a bigger one"
        "|the colour is nothing like the photo|could you swap it for the blue model",
    ),
    Problem(
        "returns",
        "Refunds take two weeks from when we get the goods.",
        "where is my refund for the {item}|I posted it back and have heard nothing"
        "|when do I get my money back|your warehouse signed for it a month ago",
    ),
    Problem(
        "repairs",
        "Faulty products are repaired under a two-year warranty.",
        "the {item} has stopped working|it will not switch on any more"
        "|there is a rattling noise and a burnt smell|is a crack covered by the warranty",
    ),
    Problem(
        "repairs",
        "Spare parts are listed on each product's page.",
        "I need a spare part for the {item}|do you sell the lid by itself"
        "|a screw has snapped off|the battery no longer holds its charge",
    ),
    Problem(
        "account",
        "Reset your password from the sign-in page.",
        "I forgot my password|I cannot log in"
        "|it says that I am locked out|the verification code never reaches my phone",
    ),
    Problem(
        "account",
        "Close your account, or stop our emails, under Privacy.",
        "please delete my account|stop sending me newsletters"
        "|what personal data do you hold on me|take me off your mailing list",
    ),
)
ITEMS = ("kettle", "lamp", "blender", "backpack", "toaster", "radio", "desk fan", "coffee grinder")
OPENINGS = ("", "", "Hello, ", "Hi, ", "Good morning, ", "Sorry to bother you, but ", "Urgent: ")
ASIDES = (
    "",
    " Thanks!",
    " Please help.",
    " I paid by card.",
    " It was shipped on Monday.",
    " I am logged in to my account.",
    " I have never had to return anything.",
    " The last one worked for years.",
    " The invoice number is {number}.",
)
TICKETS_BY_FILE = {"january": 120, "february": 3000, "validation": 1000, "test": 1000}
SEARCH_PAIRS = 2000
WORDING_WEIGHTS = (12, 4, 2, 1)
TYPO_RATE = 0.03  # For each character.
WRONG_TEAM_RATE = 0.02


def make_tickets(count: int, seed: int) -> list[tuple[str, Problem]]:
    """Return `count` texts, each with the problem under which it was filed."""
    draw = random.Random(seed)
    tickets = []
    for _ in range(count):
        problem = draw.choice(PROBLEMS)
        (wording,) = draw.choices(problem.wordings.split("|"), WORDING_WEIGHTS)
        text = f"{draw.choice(OPENINGS)}{wording}.{''.join(draw.sample(ASIDES, 2))}"
        text = text.format(item=draw.choice(ITEMS), number=draw.randrange(1000, 10_000))
        text = "".join(character for character in text if draw.random() > TYPO_RATE)
        is_misfiled = draw.random() < WRONG_TEAM_RATE
        tickets.append((text, draw.choice(PROBLEMS) if is_misfiled else problem))
    return tickets


def write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV file, and print its path."""
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])
    print(file)


def main(directory: Path) -> None:
    """Write the sets of labelled tickets, and the pairs and articles for a search model."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed, (name, count) in enumerate(TICKETS_BY_FILE.items()):
        rows = [(text, problem.team) for text, problem in make_tickets(count, seed)]
        write_table(directory / f"{name}.csv", ("text", "team"), rows)
    tickets = make_tickets(SEARCH_PAIRS, seed=len(TICKETS_BY_FILE))
    pairs = [(text, problem.article) for text, problem in tickets]
    write_table(directory / "pairs.csv", ("query", "document"), pairs)
    write_table(directory / "articles.csv", ("document",), [(p.article,) for p in PROBLEMS])


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "tickets"))
