"""Text in any script as search terms. A query and a skill go through the same steps, so their spellings meet."""

import re
import unicodedata
from collections.abc import Iterator

import Stemmer

# Scripts that put no spaces between words (and Korean, which joins particles to them).
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
    "\U00020000-\U000323af"
)
_IDEOGRAPH = re.compile("[\u3400-\u9fff\U00020000-\U000323af]")
# `\w` leaves out the vowel signs of Indic scripts, which would cut each word into pieces.
_RUNS = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+)")
# Marks that people type or omit at will: stress, Hebrew and Arabic vowels, soft hyphens and joiners.
_OPTIONAL = re.compile("[\xad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u200c\u200d\ufeff]")
_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_CLITIC = re.compile(r"(?<=\w)['’](?:s|t|d|m|ll|re|ve)\b", re.IGNORECASE)
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD_CHARS = 64  # The longest skill name. Anything longer is data, such as base64.

# Without its cache a stemmer finishes each word under the GIL, so threads can share it.
_ENGLISH = Stemmer.Stemmer("english", 0)
_STEMMERS = {
    script: Stemmer.Stemmer(language, 0)
    for script, language in {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}.items()
}

# Articles, pronouns, auxiliaries, prepositions and conjunctions. Requests are full of them and descriptions are not,
# so rarity in the catalog would mistake them for the point of a query.
_FUNCTION_WORDS = frozenset(
    """
    a an the this that these those some any each every all both such no not
    i me my mine myself we us our ours you your yours he him his she her it its they them their
    what which who whom whose when where why how there here
    am is are was were be been being do does did have has had having
    can could may might must shall should will would don doesn didn isn aren
    about above after at before between by during for from in into of off on onto out over through to under up with
    and but or nor if as so than then because while also just very too please
    я мне меня мой моя мои мы нам наш ты вы вам ваш он она оно они его ее их это этот эта эти что как где когда
    в во на с со к по из у о об от до за для при и а но или если чтобы не ли же бы пожалуйста
    """.split()  # noqa: SIM905
)


def terms(text: str) -> Iterator[str]:
    """The stems of the words in `text`. A camelCase word counts whole and in parts."""
    if not text.isascii():
        text = _OPTIONAL.sub("", unicodedata.normalize("NFKC", text))
    for unspaced, word in _RUNS.findall(_CLITIC.sub("", text)):
        if unspaced:
            # Overlapping pairs find words without a dictionary. One ideograph can be a word too.
            yield from map(str.__add__, unspaced, unspaced[1:])
            yield from _IDEOGRAPH.findall(unspaced) if len(unspaced) > 1 else unspaced
        elif len(word) <= _WORD_CHARS:
            parts = _HUMP.split(word)
            for part in map(str.casefold, [word, *parts] if len(parts) > 1 else parts):
                if part not in _FUNCTION_WORDS:
                    yield _stem(part)


def fragments(text: str) -> Iterator[str]:
    """Each four letters of each term. They survive a typing slip, a compound, and names run together."""
    for term in terms(text):
        marked = f"<{term}>"
        yield from (marked[start : start + 4] for start in range(max(len(marked) - 3, 1)))


def spaced(name: str) -> str:
    """A hyphenated or camelCase name as separate words."""
    return re.sub("[-_]", " ", _HUMP.sub(" ", name))


def name_key(text: str) -> str:
    """Equal for every way to type one name: `pdf-tools`, `PDF tools`, `pdfTools`."""
    return "".join(filter(str.isalnum, _unaccented(text.casefold())))


def _stem(word: str) -> str:
    if word.isascii():
        return str(_ENGLISH.stemWord(word))
    if stemmer := _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0]):
        return str(stemmer.stemWord(word.replace("ё", "е")))
    return str(_ENGLISH.stemWord(_unaccented(word)))


def _unaccented(text: str) -> str:
    return text if text.isascii() else _OPTIONAL.sub("", unicodedata.normalize("NFKD", text)).translate(_STROKES)
