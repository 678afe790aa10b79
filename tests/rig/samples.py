"""Text of known kinds and sizes."""

import random

from rig.formats import count

_WORDS = (  # noqa: SIM905
    "the of and to in that it is was for on are as with they be at one have this from or had by "
    "but some what there we can out other were all your when up use word how said each which "
    "their time will way about many then them would write like these long make thing see window "
    "thread request summary compiler function measure careful result yesterday important"
).split()


def prose(tokens, seed=0):
    """About that many o200k tokens."""
    rng = random.Random(seed)
    sentences = (" ".join(rng.choices(_WORDS, k=11)).capitalize() for _ in range(tokens // 12 or 1))
    return ". ".join(sentences) + "."


def logs(tokens, seed=0):
    """Dense text, at about two bytes a token: what fools a count of bytes."""
    rng = random.Random(seed)
    lines = []
    while tokens > 0:
        clock = ":".join(f"{rng.randrange(60):02}" for _ in range(3))
        peer = ".".join(str(rng.randrange(256)) for _ in range(4))
        line = f"{clock}.{rng.randrange(1000):03} W {peer} {rng.getrandbits(32):08x} "
        lines.append(line + f"{rng.choice(_WORDS)} rc={rng.randrange(600)} {rng.random():.4f}s\n")
        tokens -= count(lines[-1])
    return "".join(lines)
