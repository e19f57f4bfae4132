"""How kernels are compiled."""

import gc
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from gradfit.kernels.cache import KernelCache
from gradfit.kernels.notice import NOTICE

F = TypeVar("F", bound=Callable[..., Any])

# A choice that is made before compiling. Numba drops the code under `if switch is not None` where the
# argument is None, so a kernel is compiled with only the loops that its call takes.
Switch: TypeAlias = Literal[True] | None

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """A function that Python calls: it releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # with no folder to write to, each process compiles for itself
        dispatcher._cache = KernelCache(function)
    dispatcher.compile = partial(_with_notice, dispatcher.compile, dispatcher.stats.cache_misses)
    return cast(F, dispatcher)


def _with_notice(
    compile_for: Callable[[object], object], cache_misses: Counter[object], signature: object
) -> object:
    """Load a kernel or compile it, and say so if that is taking long."""
    with NOTICE.waiting(lambda: cache_misses[signature] > 0), _without_collections():
        return _off_the_main_thread(compile_for, signature)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Numba makes so many small objects that collecting garbage meanwhile adds an eighth to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _off_the_main_thread(compile_for: Callable[[object], object], signature: object) -> object:
    """Compile where Ctrl-C cannot land.

    Python raises `KeyboardInterrupt` on the main thread. Inside LLVM's callbacks it would be swallowed, and
    leave a kernel half built. Raised in the wait below it is prompt, and the compiler is left to finish."""
    compiling_already = global_compiler_lock.is_locked()  # by this thread, so no other could start
    if compiling_already or threading.current_thread() is not threading.main_thread():
        return compile_for(signature)
    outcome: Future[object] = Future()

    def work() -> None:
        try:
            outcome.set_result(compile_for(signature))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="gradfit compiler").start()
    return outcome.result()


def inner(function: F) -> F:
    """A function that only kernels call. It is spared reference counting, so it must not make an array, nor
    return one, not even a view."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def allocating(function: F) -> F:
    """A function that only kernels call, and that makes or returns arrays."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def _no_instructions(context: Any, *_: Any) -> Any:
    """The code of an intrinsic that gives a function: its type alone says which one that is."""
    return context.get_dummy_value()


def _either_type(_: Any, switch: Any, when_on: Any, when_off: Any) -> Any:
    chosen = when_off if switch == numba.types.none else when_on
    return numba.core.typing.signature(chosen, switch, when_on, when_off), _no_instructions


either = intrinsic(_either_type)  # either(switch, f, g): f if the switch is on, else g; only that is compiled


def chosen_function(function: Any, *kinds: Any) -> Any:
    """What an intrinsic returns if its result is a compiled function, which the types `kinds` have chosen."""
    return numba.core.typing.signature(numba.typeof(function), *kinds), _no_instructions
