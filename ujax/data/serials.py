"""Tell whole numbers that name things from those that measure them."""

import re

import numpy as np

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?id|id[ _.-].*|index|idx|row|rowid|rownames|#)|.*[a-z]I[dD]"
)
_ADDRESS = re.compile(r"(.*[ _.-])?(post(al)?[ _.-]?code|zip([ _.-]?code)?|plz|(tele)?phone)", re.I)
_NUMBERED = re.compile(r"(?i:(.*[ _.-])?(code|number|num|no|nr))\.?|.*[a-z](Code|Number|No)")
_FEWEST = 10  # Values that can show a pattern.


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def is_address(name: str) -> bool:
    return _ADDRESS.fullmatch(name) is not None


def are_codes(name: str, values: np.ndarray) -> bool:
    """Whether whole numbers are a counter, serial numbers or a code such as a postcode."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() < 0:
        return False
    if is_address(name) and values.max() > 99:
        return True
    if _NUMBERED.fullmatch(name) and values.min() >= 1000:
        return True
    if values.min() >= 2**53 and np.ptp(values) < 1e-9 * values.min():
        return True  # Floats round such numbers into ties, which hide their pattern.
    distinct = np.unique(values)
    count, repeats = len(distinct), len(values) - len(distinct)
    if count < _FEWEST:
        return False
    low, high, steps = distinct[0], distinct[-1], np.diff(distinct)
    step = np.median(steps)
    # Measurements that lie as close as these would have tied about this often by chance.
    ties = 0.35 * count / step
    if repeats <= count / 20 and (np.mean(steps == step) > 0.9 or ties > 7 + 4 * repeats):
        return True

    # Numbers handed out at random, or with gaps, are spread evenly, as hardly any amount is.
    unevenness = abs((distinct - low) / (high - low) - np.linspace(0, 1, count)).max()
    digits = len(f"{high:.0f}")
    is_time = any(1.1e9 < low / unit < high / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))
    if count < 3 * _FEWEST or unevenness > 1.95 / np.sqrt(count) or is_time:
        return False
    is_rising = count >= 10 * _FEWEST and bool((np.diff(values) > 0).all())
    uses_every_number = digits >= 5 and high - low > 0.85 * 10**digits and repeats < count
    return is_rising or uses_every_number or (digits >= 7 and repeats <= count / 20)
