"""Find the checks in a module, and rewrite it so that `probe` can break any one of them.

A check is an `if` that raises, each clause of its `and` or `or`, a call whose only job is to check, a cell of the
status table, or any condition in a function that refuses, withholds or lapses without raising.
"""

import ast
from typing import NamedTuple

# These decide without raising, so each of their conditions is forced both ways.
DECIDING = {
    "trust/grants.py": "is_code asked ungranted_fields instructions",
    "trust/schemas.py": "check_arguments check_result",
    "trust/status.py": "status_of",
    "trust/tools.py": "toolset_of declared wanted bind same_tool",
    "trust/verify.py": "resolve verify _same",
    "trust/versions.py": "judge_listing judge_entry _judge_index_item _malformed",
    "host/content.py": "fetch _verified",
    "host/decisions.py": "revoke unapprove _unmoved _pinned _approval",
    "host/delivery.py": "load read still_bound _current _loaded _is_dynamic _admit",
    "host/gateway.py": "_skill _view_of _concealed",
    "host/lock.py": "one apply _denied _holds",
    "host/lock_sources.py": "powers",
    "host/offers.py": "_plan",
    "host/refresh.py": "is_fresh skills keep_fresh fetch _list get",
    "host/run.py": "guard _load _bound",
    "host/run_gates.py": "notice read execute _standing _answer _any_denied",
    "host/skills.py": "__init__ ungranted withheld_tools binding _denied_inside _path _denial_marks",
    "host/vendor.py": "_admit _comes_with_parent",
}

# What takes the place of each call whose only job is to check.
_NOTHING, _FIRST = "lambda *_: None", "lambda _, first, *__: first"
STAND_INS = {
    "admit": "lambda admit, held: admit.__self__.latest(held)",
    "verify.verify": "lambda *args: args[-1]",
    "_check_bound": "lambda _, skill, bound, name: skill.origin.toolsets[skill.origin.toolset].get(name)",
    "_unmoved": "lambda _, registry, before, seen: registry.latest(before)",
    **dict.fromkeys(["check_entry", "check_path"], _FIRST),
    **dict.fromkeys(["check_arguments", "check_result", "check_identity", "check_source", "_check_url"], _NOTHING),
    **dict.fromkeys(["_check_complete", "_check_skill", "_count", "refuse_symlinks", "claim", "name_of"], _NOTHING),
    **dict.fromkeys(["_admit", "_mismatches"], _NOTHING),
}
_NEVER_RETURN = {"_moved"}


class Mutant(NamedTuple):
    name: str
    """Stays the same when lines move."""
    line: int


def rewrite(source, module):
    """The source with a probe at each check, and its mutants."""
    rewriter = _Rewriter(module)
    tree = rewriter.visit(ast.parse(source))
    return f"from skillward import _probe\n{ast.unparse(tree)}\n", rewriter.mutants


def _probe(function, node, *literals):
    return ast.Call(ast.parse(f"_probe.{function}").body[0].value, [node, *literals], [])


def _literal(text):
    return ast.parse(text, mode="eval").body


def _refuses(statements):
    last = statements[-1]
    return isinstance(last, ast.Raise) or ast.unparse(last).partition("(")[0] in _NEVER_RETURN


class _Rewriter(ast.NodeTransformer):
    def __init__(self, module):
        self.module, self.function, self.mutants = module, "", []
        self.deciding = DECIDING.get(module, "").split()

    def mutant(self, node, what):
        name = f"{self.module} {self.function}: {what}"
        same = sum(other.name.partition(" #")[0] == name for other in self.mutants)
        self.mutants.append(Mutant(f"{name} #{same + 1}" if same else name, node.lineno))
        return self.mutants[-1].name

    def condition(self, node, *truths):
        """Force `node` to each of `truths`, and drop each of its clauses."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.BoolOp):
            return ast.UnaryOp(node.op, self.condition(node.operand, *(not truth for truth in truths)))
        text = ast.unparse(node)
        forced = {self.mutant(node, f"`{text}` is {truth}"): truth for truth in truths}
        if isinstance(node, ast.BoolOp):
            node.values = [self.condition(clause, isinstance(node.op, ast.And)) for clause in node.values]
        else:
            node = self.visit(node)
        return _probe("condition", node, _literal(repr(forced)))

    def decision(self, node):
        """A compound condition needs no mutant in the direction that its clauses already take it."""
        return self.condition(node, *([isinstance(node.op, ast.Or)] if isinstance(node, ast.BoolOp) else [False, True]))

    def visit_FunctionDef(self, node):
        outer, self.function = self.function, node.name
        self.generic_visit(node)
        self.function = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_If(self, node):
        test, node.test = node.test, ast.Constant(None)
        if isinstance(node, ast.If) and _refuses(node.body):
            test = self.condition(test, False)
        else:
            test = self.decision(test) if self.function in self.deciding else self.visit(test)
        self.generic_visit(node).test = test
        return node

    visit_IfExp = visit_If

    def visit_comprehension(self, node):
        if self.function not in self.deciding:
            return self.generic_visit(node)
        node.iter, node.ifs = self.visit(node.iter), [self.decision(test) for test in node.ifs]
        return node

    def visit_BoolOp(self, node):
        """One that is returned or assigned. An `or` that only supplies a default is no condition."""
        is_truth = isinstance(node.op, ast.And) or isinstance(node.values[-1], ast.Compare)
        return self.condition(node) if is_truth and self.function in self.deciding else self.generic_visit(node)

    def visit_Await(self, node):
        if isinstance(node.value, ast.Call):  # A stand-in is not awaitable, and the checks inside are broken anyway.
            self.generic_visit(node.value)
            return node
        return self.generic_visit(node)

    def visit_Call(self, node):
        called, text = ast.unparse(node.func), ast.unparse(node)
        self.generic_visit(node)
        if stand_in := STAND_INS.get(called) or STAND_INS.get(called.rpartition(".")[2]):
            mutant = ast.Constant(self.mutant(node, f"`{text}` checks nothing"))
            node.func = _probe("checker", mutant, node.func, _literal(stand_in))
        return node

    def visit_AnnAssign(self, node):
        if ast.unparse(node.target) != "TRANSITIONS":
            return self.generic_visit(node)
        table, self.function = ast.literal_eval(node.value), "TRANSITIONS"
        for index, (before, cells) in enumerate(table.items()):
            row = node.value.values[index]
            wrong = {
                event: {self.mutant(row, f"{before} on {event} is {other}"): other for other in table if other != right}
                for event, right in cells.items()
            }
            node.value.values[index] = _probe("Row", row, _literal(repr(wrong)))
        self.function = ""
        return node
