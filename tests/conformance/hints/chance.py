"""Random operators. Their distributions are tested apart, since PyTorch draws other numbers."""

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, Values


def whole_numbers(draw: Draw) -> Arguments:
    low = draw.randint(-2, 3)
    return {"low": low, "high": low + draw.randint(0, 100), "n": draw.randint(-1, 128)}


def dropout(draw: Draw) -> Arguments:
    return {"p": draw.choice([0.0, 1.0, 1.5, draw.random(), draw.random()])}


ROWS = {
    "dropout": Hint(Values.UNSPECIFIED, dropout, floats=0.9),
    "native_dropout": Hint(Values.UNSPECIFIED, dropout, floats=0.9),
    "normal": Hint(Values.UNSPECIFIED, floats=0.9),
    "rand": Hint(Values.UNSPECIFIED),
    "rand_like": Hint(Values.UNSPECIFIED),
    "randint": Hint(Values.UNSPECIFIED, whole_numbers),
    "randn": Hint(Values.UNSPECIFIED),
    "randn_like": Hint(Values.UNSPECIFIED),
    "randperm": Hint(Values.UNSPECIFIED, whole_numbers),
    "uniform": Hint(Values.UNSPECIFIED, floats=0.9),
}
