"""Parses bodies as HCL 1 has them, in which Nomad's ACL policies are written. Job files never come here.

    body  (KEY "=" expression ","? | (KEY "=" | KEY KEY*) "{" body "}" ","?)*
    KEY   NAME | STRING

Values are still expressions of HCL 2, since stored policies may hold those.
"""

from corral.jobspec.hcl import syntax
from corral.jobspec.hcl.errors import HclError, SourceFile
from corral.jobspec.hcl.limits import StepBudget
from corral.jobspec.hcl.parser import HclParser


def parse_body(source: SourceFile, budget: StepBudget) -> syntax.HclBody:
    return _Parser(source, 0, budget, embedded=False, in_template=False).body("end", 0)


class _Parser(HclParser):
    def body(self, closer: str, depth: int) -> syntax.HclBody:
        attributes: dict[str, syntax.HclAttribute] = {}
        blocks = []
        while not self._skip_lines().accept(closer):
            self._check_depth(depth)
            at = self._token.at
            name, *labels = tuple(self._labels(depth)) or (self.expect("name").text,)
            is_assigned = not labels and self.accept("=")
            if self._skip_lines()._token.kind == "{" or not is_assigned:
                self.expect("{")
                blocks.append(syntax.HclBlock(at, name, tuple(labels), self.body("}", depth + 1)))
            elif name in attributes:
                raise HclError(f'"{name}" is already set, on line {attributes[name].at.line}', at)
            else:
                attributes[name] = syntax.HclAttribute(at, name, self.expression(depth + 1))
            self._skip_lines().accept(",")
        return syntax.HclBody(attributes, tuple(blocks))
