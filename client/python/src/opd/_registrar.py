"""The part of a client that adds to the daemon: operators, kernels, keys and backends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from ._frame import Frame
from ._host import Host, Kernel, Registration
from ._program import Program
from ._session import Session

Function = Callable[..., Any]
Decorator = Callable[[Function], Registration]


def check_names(**names: object) -> None:
    """With a function in a name's place, a decorator would be made and never applied."""
    for what, name in names.items():
        if not isinstance(name, str):
            raise TypeError(f"argument '{what}': expected a name, got a {type(name).__name__}")


class Registrar:
    _session: Session
    _host: Host

    def define(self, schema: str) -> Registration:
        """Defines an operator, such as "demo::twice(Tensor x) -> Tensor"."""
        return self._add("define", schema=schema)

    @overload
    def kernel(
        self, op: str, key: str = ..., *, override: bool = ..., data: bool = ...
    ) -> Decorator: ...
    @overload
    def kernel(
        self, op: str, key: str, function: Function, *, override: bool = ..., data: bool = ...
    ) -> Registration: ...
    def kernel(
        self,
        op: str,
        key: str = "CPU",
        function: Function | None = None,
        *,
        override: bool = False,
        data: bool = True,
    ) -> Registration | Decorator:
        """Serves `function`, which takes the operator's arguments. Without it, this is a decorator.

        With `data`, small tensors arrive with their elements, which saves a request to read them.
        A Program runs in the daemon, with no round trip.
        """
        check_names(op=op, key=key)

        def register(function: Function) -> Registration:
            if isinstance(function, Program):
                fields = {"kind": "program", "program": function.name, "override": override}
                return self._add("register", op=op, key=key, **fields)

            def kernel(frame: Frame) -> Any:
                return function(*frame.args, **frame.kwargs)

            return self._register(function, kernel, op=op, key=key, override=override, data=data)

        return register if function is None else register(function)

    @overload
    def fallback(self, key: str, *, override: bool = ..., data: bool = ...) -> Decorator: ...
    @overload
    def fallback(
        self, key: str, function: Kernel, *, override: bool = ..., data: bool = ...
    ) -> Registration: ...
    def fallback(
        self,
        key: str,
        function: Kernel | None = None,
        *,
        override: bool = False,
        data: bool = False,
    ) -> Registration | Decorator:
        """As `kernel`, for every operator that has none at `key`. `function` takes the Frame."""
        check_names(key=key)

        def register(function: Kernel) -> Registration:
            return self._register(function, function, key=key, override=override, data=data)

        return register if function is None else register(function)

    def fallthrough(self, op: str | None, key: str, *, override: bool = False) -> Registration:
        """Makes `op` skip `key`. With None, every operator that has no kernel there does."""
        return self._add("register", op=op, key=key, kind="fallthrough", override=override)

    @overload
    def batch_rule(self, op: str, *, override: bool = ..., data: bool = ...) -> Decorator: ...
    @overload
    def batch_rule(
        self, op: str, function: Function, *, override: bool = ..., data: bool = ...
    ) -> Registration: ...
    def batch_rule(
        self,
        op: str,
        function: Function | None = None,
        *,
        override: bool = False,
        data: bool = False,
    ) -> Registration | Decorator:
        """Teaches vmap an operator. Among the arguments and the results of `function`, each tensor
        is followed by its batch dimension, or by None."""
        register = self.kernel(op, "BatchRule", override=override, data=data)
        return register if function is None else register(function)

    def create_key(
        self, name: str, *, above: str = "Python", everyone: bool = False, override: bool = False
    ) -> Registration:
        """Makes a key just above another. Callers `include` it, unless it is on for `everyone`,
        which needs `override`. What is registered on it ends with it."""
        return self._add("create_key", name=name, above=above, everyone=everyone, override=override)

    def name_backend(self, name: str, key: str) -> Registration:
        """Lets every client say `name` for a PrivateUse key and for its device."""
        return self._add("name_backend", name=name, key=key)

    def cpu_fallback(self, key: str, *, override: bool = False) -> Registration:
        """Has the daemon run the CPU kernel for whatever the backend `key` lacks."""
        return self._add("register", key=key, kind="cpu", override=override)

    def _add(self, method: str, **fields: Any) -> Registration:
        return Registration(self._host, self._host.add(self._session, method, fields, None), None)

    def _register(self, function: Function, kernel: Kernel, **fields: Any) -> Registration:
        if not callable(function):
            raise TypeError(f"a kernel must be callable, and a {type(function).__name__} is not")
        fields["inline_limit"] = self._session.piece_bytes
        number = self._host.add(self._session, "register", fields, kernel)
        return Registration(self._host, number, function)
