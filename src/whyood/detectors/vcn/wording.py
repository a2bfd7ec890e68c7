"""Findings in plain English, around the vocabulary's own words."""

import re
from collections import Counter
from collections.abc import Sequence

from whyood.detectors.vcn.evidence import ConceptChange

_PLURALS = {"person": "people", "man": "men", "woman": "women", "child": "children", "mouse": "mice", "foot": "feet"}
_PLURALS |= {"tooth": "teeth", "goose": "geese", "leaf": "leaves", "knife": "knives", "shelf": "shelves"}
_PLURALS |= {word: word for word in ("sheep", "deer", "fish", "broccoli", "furniture")}
_NONE_USUAL = " where none is usual"
_MOST_TOLD = 3
_LEAST_TOLD = 0.05


def make_names_distinct(vocabulary: Sequence[str]) -> list[str]:
    """The names, with `mouse (2)` for the second of two that are alike."""
    seen: Counter[str] = Counter()
    names = []
    for name in vocabulary:
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def select_important(findings: Sequence[ConceptChange]) -> list[ConceptChange]:
    """The ranked findings that matter beside the first. Faint signs matter only where they lead."""
    faint_leads = bool(findings) and not (findings[0].count or findings[0].usual)
    return [f for f in findings if f.effect >= _LEAST_TOLD * findings[0].effect and (f.count or f.usual or faint_leads)]


def write_sentence(findings: Sequence[ConceptChange], empty: bool) -> str:
    """Tell the first few findings in one sentence. An `empty` image has no box at all, however faint."""
    told = [finding.text for finding in select_important(findings)[:_MOST_TOLD]]
    if empty:
        return "nothing that the vocabulary names" + (": " if told else "") + ", ".join(told)
    if not told:
        return "no one object or relation stands out from the normal images"
    if len(unusual := [text for text in told if text.endswith(_NONE_USUAL)]) > 1:
        *most, last = unusual
        together = ", ".join(text.removesuffix(_NONE_USUAL) for text in most) + " and " + last
        told = [together if text == unusual[0] else text for text in told if text not in unusual[1:]]
    return told[0] if len(told) == 1 else ", ".join(told[:-1]) + ", and " + told[-1]


def describe_concept(name: str, count: int, usual: int, more: bool) -> str:
    """Word one concept. `more` says that it stands out more here than is usual, in number, size or confidence."""
    expected = "none is usual" if not usual else f"{usual} {'is' if usual == 1 else 'are'} usual"
    if count > usual:
        return f"{_format_count(name, count)} where {expected}"
    if count < usual:
        return f"only {count} {name if count == 1 else _pluralise(name)} where {expected}" if count else f"no {name}"
    if not count:
        return f"{'faint signs' if more else 'hardly a sign'} of {_format_count(name, 1)}"
    return f"{_format_count(name, count)} {'more' if more else 'less'} prominent than usual"


def describe_relation(first: str, relation: str, second: str, present: bool) -> str:
    """Word a relation between two concepts that is present, or missing."""
    return f"{_format_count(first, 1) if present else 'no ' + first} {relation} {_format_count(second, 1)}"


def _format_count(name: str, count: int) -> str:
    if count > 1:
        return f"{count} {_pluralise(name)}"
    if _pluralise(name) == name and name.endswith("s"):
        return name
    return f"{'an' if re.match(r'(?i)[aeio]|u(?!ni|r[aeiou]|s[abe]|t[ei]|k)', name) else 'a'} {name}"


def _pluralise(name: str) -> str:
    """The plural of the last word before any `of` or bracket."""
    match = re.fullmatch(r"(.*?)([A-Za-z]+)((?: of | ?\().*)?", name)
    if not match:
        return name
    before, word, after = match.groups("")
    if word.lower() in _PLURALS:
        word = word[0] + _PLURALS[word.lower()][1:]
    elif re.search(r"(ss|us|x|z|ch|sh|[aeiou]to)$", word) and not word.endswith("oto"):
        word += "es"
    elif re.search(r"[^aeiou]y$", word):
        word = word[:-1] + "ies"
    elif not word.endswith("s"):
        word += "s"
    return before + word + after
