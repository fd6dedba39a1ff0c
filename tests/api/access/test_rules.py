import json
import re
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corral.api.access.rights import Rights
from corral.fsm.commands import Refused
from corral.fsm.globs import matches
from corral.fsm.records.acl import Policy
from corral.jobspec.acl_rules import grants_of, read_rules
from support.guarded import variable_rule


def rights(*policies):
    return Rights(tuple(grant for rules in policies for grant in read_rules(rules)))


def namespace(glob, policy):
    return f'namespace "{glob}" {{ policy = "{policy}" }}\n'


def test_the_closest_rule_counts_and_deny_beats_its_equals():
    held = rights(
        namespace("*", "read") + namespace("team-*", "write") + namespace("team-pay", "read"),
        namespace("team-x*", "deny") + namespace("prod", "write"),
        namespace("prod", "deny"),
    )
    names = "other", "team-web", "team-pay", "team-x1", "prod"

    assert [name for name in names if held.allows("namespace", "read-job", name=name)] == list(names[:3])
    assert [name for name in names if held.allows("namespace", "submit-job", name=name)] == ["team-web"]


def test_variables_have_their_own_rules_and_a_denied_namespace_hides_them():
    held = rights(
        namespace("default", "write") + namespace("shut", "deny"),
        variable_rule("*", "app/*", "read") + variable_rule("*", "app/private*", "deny"),
    )

    assert held.allows_variable(("default", "app/db"), "list")
    assert not held.allows_variable(("default", "app/db"), "write")
    for key in (("default", "other"), ("default", "app/private/key"), ("shut", "app/db")):
        assert not held.allows_variable(key, "read")


@pytest.mark.parametrize(
    ("everywhere", "in_prod", "may_read"),
    [
        (("secret/*", "deny"), ("*", "read"), False),
        (("secret/key", "deny"), ("*", "read"), False),
        (("secret/*", "read"), ("*", "list"), True),
        (("secret/key", "deny"), ("secret/k*", "read"), True),
        (("secret/key", "read"), ("secret/*", "deny"), False),
    ],
)
def test_a_variables_rule_is_as_close_as_its_namespace_and_path_together(everywhere, in_prod, may_read):
    """The answers are those of Nomad 1.11.3."""
    held = rights(variable_rule("*", *everywhere) + variable_rule("prod", *in_prod))

    assert held.allows_variable(("prod", "secret/key"), "read") == may_read


def test_json_and_windows_files_give_the_same_rules():
    hcl = namespace("a", "read") + 'node { policy = "write" }\nplugin { policy = "read" }'
    in_json = json.dumps({"namespace": {"a": {"policy": "read"}}, "node": [{"policy": "write"}]})

    assert read_rules(in_json) == read_rules("\ufeff" + hcl.replace("\n", "\r\n")) == read_rules(hcl) != ()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (namespace("a", "denny"), 'has no policy "denny"; did you mean "deny"?'),
        ('namespace "a" { capabilities = ["read-jobs"] }', 'did you mean "read-job"?'),
        ('namespaces "a" { policy = "deny" }', "namespaces"),
        ('namespace "a" { polcy = "deny" }', 'did you mean "policy"?'),
        ('node { policy = file("/etc/hostname") }', "file"),
        (variable_rule("a", "/x", "read"), 'does not start with "/"'),
        ('{"node": 1}', "must hold an object"),
        *((empty, "it has no rules") for empty in (" \n", "# later\n", "{}")),
        ('namespace "a" { "Polcy" = "deny", }', 'did you mean "policy"?'),
        ('Nodes = { policy = "deny" }', 'did you mean "node"?'),
        ('node { policy = "READ" }', 'has no policy "READ"'),
        ('node { policy = "read",, }', 'did not expect ","'),
        ('namespace { policy = "read" }', "With none it is ambiguous"),
        ('namespace = { a = { policy = "read" } }', "With none it is ambiguous"),
        ('node { policy = "write", Policy = "read" }', "policy is set twice"),
        ('node { policy = "write", "policy" = "read" }', "is already set"),
        ('{"namespace": {"a": {"policy": "write", "Policy": "read"}}}', "policy is set twice"),
        ('node { policy = "write" }\nNode = { policy = "read" }', "node has more than one rule"),
        ("node {", "failed to parse ACL policy"),
    ],
)
def test_a_mistake_in_a_policy_is_refused_by_name(rules, message):
    with pytest.raises(Refused) as refused:
        read_rules(rules)

    assert message in refused.value.message


PLAIN = """
namespace "a" {
  policy       = "read"
  capabilities = ["read-logs"]
  variables {
    path "X" { capabilities = ["read"] }
  }
}
node { policy = "write" }
"""


@pytest.mark.parametrize(
    "rules",
    [
        PLAIN.replace('"read"\n', '"read",\n').replace("]", ",],").replace("}", "},"),
        re.sub(r"(namespace|policy|capabilities|variables|path|node) ", r'"\1" ', PLAIN),
        re.sub(r"(namespace|policy|capabilities|variables|path|node) ", lambda key: key[0].title(), PLAIN),
        PLAIN.replace("node {", "node = {").replace("variables {", "variables = {"),
        PLAIN.replace("\n", " "),
        PLAIN.replace("= ", "=\n"),
        '{"Namespace": {"a": {"POLICY": "read", "Capabilities": ["read-logs"], '
        '"Variables": {"Path": {"X": {"Capabilities": ["read"]}}}}}, "Node": {"Policy": "write"}}',
    ],
)
def test_each_spelling_that_nomad_takes_gives_the_same_rules(rules):
    assert read_rules(rules) == read_rules(PLAIN)


@pytest.mark.parametrize("write", ['lower("WRITE")', '{ a = "write" }.a'])
def test_a_stored_policy_keeps_its_expressions_and_its_repeated_blocks(write):
    rules = f'node {{ policy = {write} }}\nnode {{ policy = "read" }}\nhost_volume "v" {{ policy = "read" }}'
    held = Rights(grants_of(Policy("old", rules=rules)))

    assert held.allows("node", "write") and held.allows("host_volume", "mount-readonly", name="v")


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text("ab*", max_size=7), st.text("ab", max_size=7))
def test_a_glob_matches_as_the_shells_does(glob, text):
    assert matches(glob, text) == fnmatchcase(text, glob)


WRITE_ALL = '"namespace": {"*": {"policy": "write"}}'


@pytest.mark.parametrize(
    "rules",
    [
        '{"namespace": {"a": {"policy": "deny"}}, ' + WRITE_ALL + "}",
        '{"namespace": {"a": {"policy": "deny"}, "a": {"policy": "write"}, "*": {"policy": "write"}}}',
        '{"namespace": {"a": {"policy": "deny", "policy": "write"}, "*": {"policy": "write"}}}',
        '{"namespace": {"a": [{"policy": "deny"}, {"policy": "write"}], "*": {"policy": "write"}}}',
    ],
)
def test_a_repeated_key_in_json_keeps_its_deny_also_in_a_policy_that_was_stored_without_it(rules):
    stored = Policy("old", rules=rules, grants=read_rules("{" + WRITE_ALL + "}"))

    for held in (rights(rules), Rights(grants_of(stored))):
        assert [held.allows("namespace", "submit-job", name=name) for name in "ab"] == [False, True]


def test_a_stored_policy_whose_dropped_part_is_malformed_grants_nothing():
    rules = '{"namespace": {"a": {"policy": "dney"}}, ' + WRITE_ALL + "}"

    assert grants_of(Policy("old", rules=rules, grants=read_rules("{" + WRITE_ALL + "}"))) == ()
