"""`corral acl role|auth-method|binding-rule ...`"""

import json
from collections.abc import Sequence

import click

from corral.cli.completion import complete_path
from corral.cli.show.tables import Columns, fields, table
from corral.cli.terminal import reporting, say
from corral.cli.verbs import CommandOutput, acts, reads, text_of
from corral.config.json_text import decode_json
from corral.sdk import Client

_ROLE: Columns = {
    "Name": "Name",
    "Policies": lambda role: [each["Name"] for each in role["Policies"]],
    "Description": "Description",
}
_METHOD: Columns = {"Name": "Name", "Type": "Type", "Default": "Default"}
_RULE: Columns = {"ID": "ID", "Method": "AuthMethod", "Description": "Description"}
_WHOLE_RULE: Columns = {**_RULE, "Selector": "Selector", "Binds": "BindType", "Name": "BindName"}

_description_option = click.option("--description", default="", metavar="TEXT", help="What it is for.")


@click.group()
def role() -> None:
    """Work with roles, which are named sets of policies."""


@role.command("apply")
@_description_option
@click.option(
    "--policy", "policies", metavar="NAME", multiple=True, required=True, help="It may be repeated."
)
@click.argument("name")
@acts
def apply_role(api: Client, name: str, policies: Sequence[str], description: str) -> None:
    """Make a role, or replace its policies."""
    api.acl.put_role(name, policies, description=description)
    say(f'Stored role "{name}"')


@role.command("list")
@reads
def list_roles(api: Client) -> CommandOutput:
    """List the roles."""
    found = api.acl.roles()
    return CommandOutput(found, table(found, _ROLE))


@role.command("delete")
@click.argument("name")
@acts
def delete_role(api: Client, name: str) -> None:
    """Delete a role. Its tokens lose its policies at once."""
    api.acl.delete_role(name)
    say(f'Deleted role "{name}"')


@click.group("auth-method")
def auth_method() -> None:
    """Work with auth methods, by which users log in."""


@auth_method.command("apply")
@click.argument("file", shell_complete=complete_path)
@acts
def apply_method(api: Client, file: str) -> None:
    """Store the auth method that FILE, or standard input for `-`, holds as JSON."""
    with reporting(ValueError, about=file):
        method = decode_json(text_of(file).encode())
    say(f'Stored auth method "{api.acl.put_auth_method(method)["Name"]}"')


@auth_method.command("list")
@reads
def list_methods(api: Client) -> CommandOutput:
    """List the auth methods. This needs no token."""
    found = api.acl.auth_methods()
    return CommandOutput(found, table(found, _METHOD))


@auth_method.command("info")
@click.argument("name")
@reads
def show_method(api: Client, name: str) -> CommandOutput:
    """Print an auth method as JSON that `apply` takes, without its client secret."""
    found = api.acl.auth_method(name)
    return CommandOutput(found, json.dumps(found, indent=2).splitlines())


@auth_method.command("delete")
@click.argument("name")
@acts
def delete_method(api: Client, name: str) -> None:
    """Delete an auth method. Its binding rules stay, and its tokens until they expire."""
    api.acl.delete_auth_method(name)
    say(f'Deleted auth method "{name}"')


@click.group("binding-rule")
def binding_rule() -> None:
    """Work with binding rules, which say what a login is given."""


@binding_rule.command("create")
@_description_option
@click.option("--selector", default="", metavar="FILTER", help="Whom it applies to. Default: everyone.")
@click.argument("method")
@click.argument("kind", type=click.Choice(["role", "policy", "management"]))
@click.argument("name", default="")
@reads
def create_rule(
    api: Client, method: str, kind: str, name: str, selector: str, description: str
) -> CommandOutput:
    """Give those who log in by METHOD the role or policy NAME, or a management token."""
    made = api.acl.create_binding_rule(method, kind, name, selector=selector, description=description)
    return CommandOutput(made, fields(made, _WHOLE_RULE))


@binding_rule.command("list")
@reads
def list_rules(api: Client) -> CommandOutput:
    """List the binding rules."""
    found = api.acl.binding_rules()
    return CommandOutput(found, table(found, _RULE))


@binding_rule.command("info")
@click.argument("rule_id", metavar="ID")
@reads
def show_rule(api: Client, rule_id: str) -> CommandOutput:
    """Show a binding rule."""
    found = api.acl.binding_rule(rule_id)
    return CommandOutput(found, fields(found, _WHOLE_RULE))


@binding_rule.command("delete")
@click.argument("rule_id", metavar="ID")
@acts
def delete_rule(api: Client, rule_id: str) -> None:
    """Delete a binding rule. Tokens keep what it gave them until they expire."""
    api.acl.delete_binding_rule(rule_id)
    say(f"Deleted binding rule {rule_id}")
