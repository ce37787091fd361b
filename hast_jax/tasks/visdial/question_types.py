"""Sorts VisDial's questions by their wording. The first pattern that matches gives the type."""

_START = r"^((and|but|so|ok|okay|oh|well|also|then|cool|nice)\b\W*)*"
_VERB = r"(is|are|was|were|do|does|did|can|could|has|have|would|will|should|am)(n'?t|'t)?\b"
# "Can you tell its color" asks for the colour, and "can you tell if it is old" for a yes or no.
_REQUEST = r"((can|could|do) (you|u)|are you able to) (tell|say|guess|know|describe|make out|read)"
_ASKS = rf"({_START}|({_REQUEST}|you see)( me)? )"

TYPES = {
    "colour": (
        rf"\b(what|which)('?s| is| are)?( the| its| his| her| their)?( [\w']+){{0,2}} colou?rs?\b"
        rf"|({_REQUEST}|you see)( me)? (the|its|his|her|their)( [\w']+){{0,2}} colou?rs?\b"
        rf"|{_START}(\w+ )?colou?rs?( of\b|\W*$)"
    ),
    "number": r"\bhow many\b|\bnumber of\b",
    "where": rf"{_ASKS}where\b",
    "how": rf"{_ASKS}(about |around |approximately )?how\b(?! about)",
    "who, when or why": rf"{_ASKS}(who|whose|when|why)\b",
    "what": (
        rf"{_START}(\w+ )?(what|which)('?s)?\b|you see (what|which)\b"
        rf"|{_REQUEST}( me)? (what|which|the|its|his|her|their|gender|age)\b"
    ),
    "this or that": rf"{_START}(?!.*\b(any\w*|there|see)\b)(?!.*\bor not\b).* or ",
    "yes or no": rf"{_START}({_VERB}|any\w*\b|(you )?see\b)",
}
# A question of any type can also have these. The "it" of weather and time points at nothing.
_SETTING = (
    r"sunny|cloudy|overcast|rain\w*|snow\w*|day\w*|night\w*|morning|evening|winter|summer"
    r"|(in|out)(side|doors?)|light|dark"
)
TAGS = {
    "with a pronoun": (
        r"\b(he|she|they|him|her|them|his|hers|its|their|theirs)\b"
        rf"|^(?!.*\btime of\b).*\bit\b(?!( an?| look like)? ({_SETTING})\b)"
    )
}
