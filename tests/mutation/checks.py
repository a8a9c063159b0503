"""Find the checks in a module, and rewrite it so that `probe` can break any one of them.

They are found by their syntax alone, so a new function is covered as soon as it is written.
"""

import ast
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

_CHECKING = re.compile(r"(?:.*\.)?(?:(admit|release|check_entry|check_path)|_?check_\w+)|(?:verify\.)?(verify)")
_BOUNDARIES = {ast.Lt: ("lt", "le"), ast.LtE: ("le", "lt"), ast.Gt: ("gt", "ge"), ast.GtE: ("ge", "gt")}


class Mutant(NamedTuple):
    name: str
    """Stays the same when lines move."""
    line: int


def rewrite(source, module, rewriter):
    """The source with a probe at each check that this kind of `rewriter` finds, and its mutants."""
    visitor = rewriter(module)
    tree = ast.fix_missing_locations(visitor.visit(ast.parse(source)))
    return f"from skillward import _probe\n{ast.unparse(tree)}\n", visitor.mutants


def _probe(function, node, *arguments):
    """Each of `arguments` is a node, or a value to write out."""
    nodes = (each if isinstance(each, ast.AST) else ast.parse(repr(each), mode="eval").body for each in arguments)
    return ast.Call(ast.parse(f"_probe.{function}", mode="eval").body, [node, *nodes], [])


class CheckingCalls(ast.NodeTransformer):
    """Make each call to `admit`, `release`, `verify` or a `check_…` function check nothing."""

    def __init__(self, module):
        self.module, self.function, self.mutants, self.counts = module, None, [], Counter()

    def mutant(self, node, what):
        name = f"{self.module} {self.function.name if self.function else 'module'}: {what}"
        self.counts[name] += 1
        self.mutants.append(Mutant(f"{name} #{self.counts[name]}" if self.counts[name] > 1 else name, node.lineno))
        return self.mutants[-1].name

    def visit_FunctionDef(self, node):
        outer, self.function = self.function, node
        self.generic_visit(node)
        self.function = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Call(self, node):
        checking, text = _CHECKING.fullmatch(ast.unparse(node.func)), ast.unparse(node)
        self.generic_visit(node)
        if checking:
            mutant = self.mutant(node, f"`{text}` checks nothing")
            node.func = _probe("checker", node.func, mutant, checking[1] or checking[2] or "check")
        return node


class EveryCheck(CheckingCalls):
    """Also break every condition, clause, bound, table cell, member of a constant, and statement that only acts."""

    def __init__(self, module):
        super().__init__(module)
        self.members = {}

    def condition(self, node, *truths):
        """Force `node` to each of `truths`, and drop each of its clauses."""
        text = ast.unparse(node)
        forced = {self.mutant(node, f"`{text}` is {truth}"): truth for truth in truths}
        return _probe("condition", self.inside(node), forced)

    def inside(self, node):
        if isinstance(node, ast.BoolOp):
            node.values = [self.condition(clause, isinstance(node.op, ast.And)) for clause in node.values]
            return node
        if isinstance(node, ast.UnaryOp):
            return ast.UnaryOp(node.op, self.inside(node.operand))
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _BOUNDARIES:
            mutant = self.mutant(node, f"`{ast.unparse(node)}` errs where the two are equal")
            self.generic_visit(node)
            return _probe("bound", node.left, node.comparators[0], mutant, *_BOUNDARIES[type(node.ops[0])])
        return CheckingCalls.visit_Call(self, node) if isinstance(node, ast.Call) else self.generic_visit(node)

    def decision(self, node):
        """A compound condition needs no mutant in the direction that its clauses already take it."""
        return self.condition(node, *([isinstance(node.op, ast.Or)] if isinstance(node, ast.BoolOp) else [False, True]))

    visit_Compare = decision
    visit_BoolOp = condition  # Its value may be no truth, as where `or` supplies a default.

    def visit_UnaryOp(self, node):
        return self.decision(node) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_Call(self, node):
        gives_truth = ast.unparse(node.func) in ("any", "all", "bool", "isinstance")
        return self.decision(node) if gives_truth else super().visit_Call(node)

    def visit_If(self, node):
        test, node.test = self.decision(node.test), ast.Constant(None)
        self.generic_visit(node).test = test
        return node

    visit_IfExp = visit_While = visit_If

    def visit_comprehension(self, node):
        node.iter, node.ifs = self.visit(node.iter), [self.decision(test) for test in node.ifs]
        return node

    def visit_Return(self, node):
        if not (self.function.returns and ast.unparse(self.function.returns) == "bool"):
            return self.generic_visit(node)
        if isinstance(node.value, ast.Constant):
            return ast.Return(self.condition(node.value, not node.value.value))
        return ast.Return(self.decision(node.value))

    def visit_Expr(self, node):
        is_checking = isinstance(node.value, ast.Call) and _CHECKING.fullmatch(ast.unparse(node.value.func))
        if is_checking or isinstance(node.value, ast.Constant):
            return self.generic_visit(node)
        forced = {self.mutant(node, f"`{ast.unparse(node)}` is left out"): False}
        return ast.If(_probe("condition", ast.Constant(True), forced), [self.generic_visit(node)], [])

    def visit_Assign(self, node):
        name, value = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0]), node.value
        if self.function or not name.isupper():
            return self.generic_visit(node)
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "frozenset":
            value = value.args[0]
        with suppress(ValueError):  # It is no literal.
            if isinstance(value, ast.Tuple | ast.Set):
                members = [*map(ast.literal_eval, value.elts)]
                self.members[name] = {self.mutant(node, f"{name} lacks {each!r}"): each for each in members}
            elif isinstance(value, ast.Dict) and all(isinstance(row, ast.Dict) for row in value.values):
                self.table(name, value)
        return node

    visit_AnnAssign = visit_Assign

    def visit_Name(self, node):
        return _probe("members", node, self.members[node.id]) if node.id in self.members else node

    def table(self, name, node):
        """Give each cell every other value that the table has."""
        table = ast.literal_eval(node)
        values = sorted({cell for row in table.values() for cell in row.values()})
        for index, (key, cells) in enumerate(table.items()):
            row = node.values[index]
            wrong = {
                column: {self.mutant(row, f"{name}[{key}][{column}] is {v}"): v for v in values if v != right}
                for column, right in cells.items()
            }
            node.values[index] = _probe("Row", row, wrong)
