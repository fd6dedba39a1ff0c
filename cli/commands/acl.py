"""`corral acl ...`"""

from collections.abc import Sequence

import click

from corral.cli.commands import acl_roles, ids
from corral.cli.completion import complete_path
from corral.cli.show import listings
from corral.cli.show.tables import Columns, fields, heading, table
from corral.cli.terminal import say
from corral.cli.verbs import CommandOutput, acts, reads, text_of
from corral.config import values
from corral.sdk import Client, records

_TOKEN: Columns = {
    **listings.TOKENS,
    "Accessor": "AccessorID",
    "Unix user": lambda token: token.get("UnixUser"),
}
_POLICY: Columns = {"Name": "Name", "Description": "Description"}

quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print only the secret.")


@click.group(commands=[acl_roles.role, acl_roles.auth_method, acl_roles.binding_rule])
def acl() -> None:
    """Say who may do what, with tokens, policies and roles."""


def issued(token: records.Token, quiet: bool) -> CommandOutput:
    lines = [token["SecretID"]] if quiet else fields(token, {"Secret": "SecretID", **_TOKEN})
    return CommandOutput(token, lines)


@acl.command()
@quiet_option
@click.argument("file", required=False, shell_complete=complete_path)
@reads
def bootstrap(api: Client, file: str | None, quiet: bool) -> CommandOutput:
    """Take the first management token. FILE, or `-`, may hold a UUID to be its secret."""
    secret = text_of(file).strip() if file else ""
    if file and not secret:
        raise click.ClickException(f"{file}: it is empty. Put a UUID in it, or leave it out for a random one")
    return issued(api.acl.bootstrap(secret), quiet)


@acl.group()
def policy() -> None:
    """Work with policies."""


@policy.command()
@click.option("--description", default="", metavar="TEXT", help="What the policy is for.")
@click.option("--job", default="", metavar="ID", help="Give it to this job's tasks, in --namespace.")
@click.option("--group", default="", metavar="NAME", help="With --job: only to this group's.")
@click.option("--task", default="", metavar="NAME", help="With --group: only to this task.")
@click.argument("name")
@click.argument("file", shell_complete=complete_path)
@acts
def apply(api: Client, name: str, file: str, description: str, job: str, group: str, task: str) -> None:
    """Store the rules in FILE, or standard input for `-`, as a policy."""
    job_acl = {"Namespace": api.namespace, "JobID": job, "Group": group, "Task": task}
    if not (rules := text_of(file)):
        raise click.ClickException(f"{file}: it has no rules")
    api.acl.put_policy(
        name, rules, description=description, job_acl=job_acl if job or group or task else None
    )
    say(f'Stored policy "{name}"')


@policy.command("list")
@reads
def list_policies(api: Client) -> CommandOutput:
    """List the policies."""
    found = api.acl.policies()
    return CommandOutput(found, table(found, _POLICY))


@policy.command("info")
@click.argument("name")
@reads
def show_policy(api: Client, name: str) -> CommandOutput:
    """Show a policy and its rules."""
    found = api.acl.policy(name)
    return CommandOutput(found, [*fields(found, _POLICY), *heading("Rules"), *found["Rules"].splitlines()])


@policy.command("delete")
@click.argument("name")
@acts
def delete_policy(api: Client, name: str) -> None:
    """Delete a policy."""
    api.acl.delete_policy(name)
    say(f'Deleted policy "{name}"')


@acl.group()
def token() -> None:
    """Work with tokens. Each is named by its accessor."""


@token.command()
@click.option("--name", default="", metavar="TEXT", help="A name to show in lists.")
@click.option(
    "--type", "kind", type=click.Choice(["client", "management"]), default="client", show_default=True
)
@click.option(
    "--policy", "policies", metavar="NAME", multiple=True, help="Give it this policy. It may be repeated."
)
@click.option("--role", "roles", metavar="NAME", multiple=True, help="Give it this role. It may be repeated.")
@click.option("--ttl", type=values.duration_s, metavar="TIME", help="Such as 8h. Default: it never expires.")
@click.option("--unix-user", default="", metavar="NAME", help="Its jobs run as this user of the nodes only.")
@quiet_option
@reads
def create(
    api: Client,
    name: str,
    kind: str,
    policies: Sequence[str],
    roles: Sequence[str],
    ttl: float | None,
    unix_user: str,
    quiet: bool,
) -> CommandOutput:
    """Make a token, and print its secret."""
    return issued(
        api.acl.create_token(
            name, policies, roles=roles, management=kind == "management", ttl_s=ttl, unix_user=unix_user
        ),
        quiet,
    )


@token.command("list")
@reads
def list_tokens(api: Client) -> CommandOutput:
    """List the tokens, without their secrets."""
    found = api.acl.tokens()
    return CommandOutput(found, table(found, listings.TOKENS))


@token.command("info")
@ids.argument(ids.TOKEN)
@reads
def show_token(api: Client, prefix: str) -> CommandOutput:
    """Show a token. Only --json has its secret."""
    found = api.acl.token(ids.find(api, ids.TOKEN, prefix)["AccessorID"])
    return CommandOutput(found, fields(found, _TOKEN))


@token.command("self")
@reads
def show_own(api: Client) -> CommandOutput:
    """Show the token in use. Only --json has its secret."""
    found = api.acl.token()
    return CommandOutput(found, fields(found, _TOKEN))


@token.command("delete")
@ids.argument(ids.TOKEN)
@acts
def delete_token(api: Client, prefix: str) -> None:
    """Delete a token. It stops working at once."""
    accessor = ids.find(api, ids.TOKEN, prefix)["AccessorID"]
    api.acl.delete_token(accessor)
    say(f"Deleted token {accessor}")
