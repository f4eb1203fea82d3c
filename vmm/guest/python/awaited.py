"""Finds the calls whose result a program goes on to await.

call_tool must return a plain value to `rows = call_tool(...)` and a coroutine to `tasks = [call_tool(...)]`.
Only the later use tells them apart, so this works back from each await and each asyncio function, through
names, containers, parameters and return values. A container counts as its items.
"""

from __future__ import annotations

import ast

_ASYNCIO_CONSUMERS = frozenset(
    {"gather", "wait", "as_completed", "wait_for", "shield", "run", "ensure_future", "create_task"}
    | {"Task", "run_coroutine_threadsafe"}
)
_CONSUMING_METHODS = frozenset({"create_task", "run_until_complete"})
_REPACKERS = frozenset({"list", "tuple", "set", "dict", "iter", "next", "reversed", "enumerate", "zip"})
_ADDERS = frozenset({"append", "extend", "add", "insert", "update"})
_TAKERS = frozenset({"values", "items", "pop", "copy", "get"})


class _Scope:
    def __init__(self, parent: _Scope | None) -> None:
        self.parent = parent
        self.names: set[str] = set()

    def owner(self, name: str) -> _Scope:
        return self if name in self.names or self.parent is None else self.parent.owner(name)


class _Flow:
    def __init__(self, tree: ast.AST) -> None:
        self.scopes: dict[ast.AST, _Scope] = {}
        self.functions: dict[str, ast.arguments] = {}
        self.modules = {"asyncio"}
        self.consumers: set[str] = set()
        self.sources: dict[object, list[ast.AST]] = {}
        self.awaited: list[ast.AST] = []
        self.results: dict[_Scope, str] = {}
        self.rebound: set[str] = set()
        pending = [(tree, _Scope(None))]
        while pending:
            node, scope = pending.pop()
            scope = self.scopes[node] = self._declare(node, scope)
            pending.extend((child, scope) for child in ast.iter_child_nodes(node))
        for node in self.scopes:
            self._connect(node)

    def _declare(self, node: ast.AST, scope: _Scope) -> _Scope:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            self.functions[node.name] = node.args
            self.rebound.add(node.name)
            scope = _Scope(scope)
            if isinstance(node, ast.FunctionDef):
                self.results[scope] = node.name
        elif isinstance(node, (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)):
            scope = _Scope(scope)
        elif isinstance(node, ast.arg):
            scope.names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            scope.names.add(node.id)
        elif isinstance(node, ast.Import):
            self.modules.update(alias.asname or alias.name for alias in node.names if alias.name == "asyncio")
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                self.rebound.add(alias.asname or alias.name)
                if node.module == "asyncio" and alias.name == "*":
                    self.consumers |= _ASYNCIO_CONSUMERS
                elif node.module == "asyncio" and alias.name in _ASYNCIO_CONSUMERS:
                    self.consumers.add(alias.asname or alias.name)
        return scope

    def _variable(self, node: ast.AST) -> object:
        while isinstance(node, (ast.Subscript, ast.Starred)):
            node = node.value
        if isinstance(node, ast.arg):
            return (self.scopes[node], node.arg)
        if isinstance(node, ast.Name):
            return (self.scopes[node].owner(node.id), node.id)
        return ("attribute", node.attr) if isinstance(node, ast.Attribute) else node

    def _assign(self, target: ast.AST, value: ast.AST) -> None:
        if not isinstance(target, (ast.Tuple, ast.List)):
            self.sources.setdefault(self._variable(target), []).append(value)
            if isinstance(target, ast.Name) and isinstance(value, ast.Lambda):
                self.sources.setdefault(("result", target.id), []).append(value.body)
        elif isinstance(value, (ast.Tuple, ast.List)) and len(value.elts) == len(target.elts):
            for part, item in zip(target.elts, value.elts):
                self._assign(part, item)
        else:
            for part in target.elts:
                self._assign(part, value)

    def _connect(self, node: ast.AST) -> None:
        if isinstance(node, ast.Await):
            self.awaited.append(node.value)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                self._assign(target, node.value)
        elif isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value:
            self._assign(node.target, node.value)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._assign(node.target, node.iter)
        elif isinstance(node, (ast.Return, ast.Yield)) and node.value and self.scopes[node] in self.results:
            self.sources.setdefault(("result", self.results[self.scopes[node]]), []).append(node.value)
        elif isinstance(node, ast.Call):
            self._connect_call(node)

    def _connect_call(self, call: ast.Call) -> None:
        callee, name = call.func, _name_of(call.func)
        if isinstance(callee, ast.Attribute):
            consumes = name in _CONSUMING_METHODS or (
                name in _ASYNCIO_CONSUMERS and _name_of(callee.value) in self.modules
            )
            if name in _ADDERS and call.args:
                self._assign(callee.value, call.args[-1])
        else:
            consumes = name in self.consumers
        if consumes:
            self.awaited.extend(call.args if name != "wait_for" else call.args[:1])
        elif name in self.functions:
            signature = self.functions[name]
            positional = [one for one in signature.posonlyargs + signature.args if one.arg != "self"]
            for index, value in enumerate(call.args):
                parameter = positional[index] if index < len(positional) else signature.vararg
                if parameter:
                    self._assign(parameter, value)
            named = {one.arg: one for one in signature.args + signature.kwonlyargs}
            for keyword in call.keywords:
                if keyword.arg in named:
                    self._assign(named[keyword.arg], keyword.value)

    def origins(self, node: ast.AST) -> list[ast.AST]:
        """The expressions that the value of `node` may come from. Each variable answers once."""
        if isinstance(node, (ast.Name, ast.Attribute)):
            return self.sources.pop(self._variable(node), [])
        if isinstance(node, (ast.Starred, ast.Subscript, ast.NamedExpr, ast.DictComp)):
            return [node.value]
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            return [*node.elts]
        if isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp)):
            return [node.elt]
        if isinstance(node, ast.Dict):
            return [*node.values]
        if isinstance(node, ast.IfExp):
            return [node.body, node.orelse]
        if isinstance(node, ast.BinOp):
            return [node.left, node.right]
        if not isinstance(node, ast.Call):
            return []
        name = _name_of(node.func)
        if name in self.functions or ("result", name) in self.sources:
            return self.sources.pop(("result", name), [])
        if isinstance(node.func, ast.Attribute):
            return [node.func.value] if name in _TAKERS else []
        if name == "map" and node.args:
            mapper = node.args[0]
            if isinstance(mapper, ast.Lambda):
                return [mapper.body]
            return self.sources.pop(("result", _name_of(mapper)), [])
        return [*node.args] if name in _REPACKERS else []


def _name_of(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def callees(tree: ast.AST, builtin: str) -> list[ast.Name]:
    """The name in each call of `builtin` whose result is awaited. A program's own `builtin` is left alone."""
    flow = _Flow(tree)
    if builtin in flow.rebound:
        return []
    found = []
    pending = flow.awaited
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == builtin:
            if builtin not in flow.scopes[node].owner(builtin).names:
                found.append(node.func)
        else:
            pending.extend(flow.origins(node))
    return found
