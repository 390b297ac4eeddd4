"""Progress bars. They appear after a second, and only on a terminal."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from tqdm import tqdm

from matcheck._contexts import host_context

T = TypeVar("T")

_STYLE: dict[str, Any] = {"delay": 1, "disable": None, "leave": False}
_POLL_SECONDS = 0.1


def over_tensors(names: list[str]) -> Iterable[str]:
    return tqdm(names, unit="tensor", **_STYLE)


def over_elements(elements: int, check: Callable[[], T]) -> T:
    """Runs a check on another thread, and follows its count of the elements that it has judged."""
    with ThreadPoolExecutor(1) as worker:
        context = worker.submit(host_context).result()
        outcome = worker.submit(check)
        with tqdm(total=elements, unit="element", unit_scale=True, miniters=0, **_STYLE) as bar:
            while wait([outcome], _POLL_SECONDS).not_done:
                judged = context.judged_elements
                # Diagnosing a failure is another pass over the output.
                if judged > elements:
                    bar.set_description("looking closer", refresh=False)
                bar.update(min(judged, elements) - bar.n)
        return outcome.result()
