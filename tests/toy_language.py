"""Sentences of a tiny English with their translations, which a tiny model learns in seconds."""

import random

# For each place in a sentence, the words that can stand there, with their translations.
_PLACES = [
    {"the": "der", "one": "ein", "every": "jeder", "this": "dieser"},
    {"red": "rote", "small": "kleine", "hungry": "hungrige", "old": "alte", "quick": "flinke"},
    {"dog": "hund", "rabbit": "hase", "teacher": "lehrer", "bird": "vogel", "farmer": "bauer"},
    {"sees": "sieht", "follows": "verfolgt", "paints": "malt", "likes": "mag", "finds": "findet"},
    {"green": "grüne", "heavy": "schwere", "wooden": "hölzerne", "wet": "nasse"},
    {"boxes": "kisten", "apples": "äpfel", "chairs": "stühle", "boats": "boote", "hats": "hüte"},
    {"today": "heute", "again": "wieder", "outside": "draußen", "sometimes": "manchmal"},
]
_OPTIONAL_PLACES = (1, 4, 6)
_TARGET_ORDER = (0, 1, 2, 3, 6, 4, 5)
DICTIONARY = {word: translation for place in _PLACES for word, translation in place.items()}


def make_pairs(count, rng=None):
    """Return `count` different sentences, each with its translation."""
    rng = rng or random.Random(0)
    pairs = {}
    while len(pairs) < count:
        words = {
            number: rng.choice(list(place))
            for number, place in enumerate(_PLACES)
            if number not in _OPTIONAL_PLACES or rng.random() < 0.6
        }
        target = " ".join(DICTIONARY[words[number]] for number in _TARGET_ORDER if number in words)
        pairs[" ".join(words.values()).capitalize() + "."] = target.capitalize() + "."
    return list(pairs.items())
