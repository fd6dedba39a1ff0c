"""What each command does and says, on one cluster with ACLs."""

import json
import re
import time
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from corral import ApiError, Client
from corral.cli.dev.ports import free_addresses
from corral.cli.main import main
from support.agent_bench import shell
from support.commands import FOREVER, QUICK, job_file, service
from support.processes import PATIENCE_S
from support.provider import Issuer


def until(check):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_the_manuals_first_steps_and_the_life_of_a_job(run, tmp_path):
    run("job init")
    starter = tmp_path / "example.nomad.hcl"
    starter.write_text(starter.read_text().replace('"2s"', '"10ms"'))
    assert "exists already" in run("job init", 1)
    assert "is valid" in run(f"job validate {starter}")
    assert '+     Group "greeters" (2 create)' in run(f"job plan {starter}", 1)
    assert "2 of 2 healthy" in run(f"job run -detach=false -check-index=0 {starter}")
    run(f"job plan {starter}", 0)
    until(lambda: "Hello from example.greeters[" in run("alloc logs --job example"))
    assert "Needs attention" not in run("job status exa")
    assert run("job inspect -hcl example") == starter.read_text()

    assert "The deployment succeeded" in run("job scale example 1")
    assert 'Count: "2" => "1"' in run("job history -p example")
    assert 'Count: "1" => "2" (forces create)' in run(f"job plan {starter}", 1)
    run("job revert -detach example 0")
    assert "is not stopped" in run("job start example", 1)
    run("job stop -yes example")
    assert "dead (stopped)" in until(lambda: "dead" in (out := run("job status")) and out)
    assert "2 of 2 healthy" in run("job start example")
    assert run("job inspect -json example")["TaskGroups"][0]["Count"] == 2
    assert "whole id" in run("job stop -purge exam", 1)
    run("job stop -purge example")


def test_the_command_that_a_plan_suggests_runs_what_was_planned(run, env, tmp_path):
    (tmp_path / "status.vars").write_text("status = 3")
    (tmp_path / "exits.hcl").write_text("""
        variables {
          word   = "none"
          status = 0
        }
        job "exits" {
          type = "batch"
          group "g" {
            backoff_limit = 0
            restart { attempts = 0 }
            task "t" {
              driver = "raw_exec"
              config {
                command = "/bin/sh"
                args    = ["-c", "echo ${var.word}; exit ${var.status}"]
              }
            }
          }
        }""")
    flags = f"--address {env['CORRAL_ADDR']} --var 'word=two words' --var-file status.vars"
    nowhere = {"CORRAL_ADDR": free_addresses(1)[0].url}

    run(run(f"job plan {flags} exits.hcl", 1, **nowhere).split("first: corral ")[1], **nowhere)

    until(lambda: re.search(r"exits .* dead \(failed\)", run("job status")))
    assert run("alloc logs --job exits") == "two words\n"


def test_only_new_allocations_are_reported_as_placed(run, tmp_path):
    run(f"job run {service(tmp_path, 'scaled')}")

    grown, shrunk = run("job scale scaled 2"), run("job scale scaled 1")
    run("job stop scaled")

    assert re.findall(r"(\S+) is allocation", grown) == ["scaled.g[1]"]
    assert "1 allocation updated in place" in grown and "2 placed" not in grown
    assert "is allocation" not in shrunk and "needs no new allocation" in shrunk


def test_every_read_works_as_text_and_as_json(run, tmp_path):
    task = {"Services": [{"Name": "echo", "Provider": "nomad"}], "Resources": {"Cores": 1, "MemoryMB": 16}}
    file = service(tmp_path, "reads", task=task)
    run(f"job run {file}")
    [alloc] = run("job allocs -json reads")
    deployment = run("job deployments -json reads")[0]["ID"]
    until(lambda: run(f"alloc logs {alloc['ID']}"))
    reads = {
        "job status": "reads",
        "job status reads": alloc["ID"][:8],
        "job explain reads": "Nothing waits",
        "job inspect reads": '"Job"',
        "job history reads": "Stable",
        f"job plan {file}": "1 ignore",
        f"job validate {file}": "valid",
        "alloc status": "reads.g[0]",
        f"alloc status {alloc['ID'][:7].upper()}": "Task started",
        f"alloc logs -n=1 {alloc['ID'][:8]} t": "up\n",
        "alloc fs -job reads": "alloc/",
        "alloc fs -job reads alloc/logs/t.stdout.0": "up\n",
        "node status": "ready",
        "node status -verbose node-": "kernel.name",
        f"node topology {alloc['NodeID'][:5]}": f"A  {alloc['ID'][:8]}",
        "node topology": "2 sockets, 2 NUMA nodes",
        "node intro create -node-name n": "eyJ",
        "node pool list": "default",
        "node pool info default": "default",
        "node pool nodes default": "node-0",
        "node pool jobs default": "reads",
        "eval list -job reads": "job-register",
        f"eval status {alloc['EvalID'][:8]}": "complete",
        "deployment list": deployment[:8],
        f"deployment status {deployment[:8]}": "successful",
        "service list": "echo",
        "service info echo": alloc["ID"][:8],
        "namespace status default": "default",
        "server members": "alive",
        "operator raft list-peers": "leader",
        "operator scheduler get-config": "binpack",
        "acl token self": "management",
    }
    for line, shown in reads.items():
        assert shown in run(line), line
        assert run(f"{line} --json"), line
    run("job stop reads")


def test_a_failing_deployment_exits_1_and_the_statuses_lead_to_the_cause(run, tmp_path):
    script, task = "echo no such config >&2; exit 3", {"RestartPolicy": {"Attempts": 0, "Mode": "fail"}}
    file = service(tmp_path, "crash", script, {"ProgressDeadline": 0, "MinHealthyTime": 10**10}, task=task)

    output = run(f"job run {file}", 1)

    status = run("job status crash")
    more = re.search(r"More: corral (alloc status \w+)", status)[1]
    for shown in (output, status, run(more)):
        assert "Exit Code: 3" in shown and "stderr | no such config" in shown
    run("job stop crash")


def test_a_job_without_room_is_told_the_closest_node(run, tmp_path):
    file = service(tmp_path, "huge", task={"Resources": {"MemoryMB": 2**30}})

    for output in (run(f"job plan {file}", 1), run(f"job run {file}", 2), run("job status huge")):
        assert f"needs {2**30} MB of memory; node-0 has" in output
    run("job stop huge")


def test_canaries_end_the_wait_and_say_what_to_do(run, tmp_path):
    run(f"job run {service(tmp_path, 'canary', update={'Canary': 1})}")

    output = run(f"job run {service(tmp_path, 'canary', f'true; {FOREVER}', {'Canary': 1})}")

    name = re.search(r"corral deployment promote (\w+)", output)[1]
    run(f"deployment pause {name}")
    assert f"corral deployment resume {name}" in run("job status canary")
    assert "waits for you" in run(f"deployment resume {name}")
    assert "The deployment succeeded" in run("job promote canary")
    output = run(f"job run {service(tmp_path, 'canary', f':; {FOREVER}', {'Canary': 1})}")
    assert "failed" in run(re.search(r"corral (deployment fail \w+)", output)[1])
    run("job stop canary")


def test_an_allocation_is_signalled_restarted_and_stopped(run, tmp_path):
    script = "trap 'echo got it' USR1; echo up; while :; do sleep 0.02; done"
    run(f"job run {service(tmp_path, 'steered', script)}")
    alloc = run("job allocs -json steered")[0]["ID"][:8]
    until(lambda: run(f"alloc logs {alloc}"))

    run(f"alloc signal -s USR1 {alloc}")
    until(lambda: run(f"alloc logs -tail -n 1 {alloc}") == "got it\n")
    run(f"alloc restart -task t {alloc}")
    until(lambda: run(f"alloc logs {alloc}") == "up\ngot it\nup\n")
    assert "steered.g[0] is allocation" in run(f"alloc stop {alloc}")
    assert run(f"alloc logs -f -n 2 {alloc}") == "got it\nup\n"
    run("job stop steered")


def test_the_tail_of_a_task_that_has_yet_to_start_is_waited_for(run, tmp_path):
    file = job_file(tmp_path, "late", "echo at last")
    job = json.loads(file.read_text())
    tasks = job.get("Job", job)["TaskGroups"][0]["Tasks"]
    wait = {"command": "/bin/sh", "args": ["-c", "echo waits; sleep 1"]}
    tasks.append(tasks[0] | {"Name": "first", "Lifecycle": {"Hook": "prestart"}, "Config": wait})
    file.write_text(json.dumps(job))
    run(f"job run -detach {file}")
    until(lambda: [each for each in run("job allocs -json late") if each["TaskStates"]])

    assert run("alloc logs -f -tail --job late t") == "at last\n"


def test_children_are_dispatched_and_forced_and_their_output_is_escaped(run, tmp_path):
    parameters = {"MetaRequired": ["who"], "Payload": "optional"}
    script = "printf '\\033[2J\\t%s\\n' $NOMAD_META_who"
    run(f"job run {job_file(tmp_path, 'param', script, ParameterizedJob=parameters)}")
    run(f"job run {job_file(tmp_path, 'cron', Periodic={'Spec': '@yearly'})}")

    child = re.search(r'"(param/.*?)"', run("job dispatch -meta who=me param -", stdin="data"))[1]
    run("job periodic force cron")

    Client().jobs.wait(child)
    assert run("alloc logs -f --job param/") == "\\x1b[2J\tme\n"
    assert run("alloc logs --raw --job param/") == "\x1b[2J\tme\n"
    assert child in run("job status param") and "cron/periodic-" in run("job status cron")
    run(f"job eval {child}")


def test_ids_and_namespaces(run, tmp_path):
    run("namespace apply -description 'the team' team")
    for name in ("twin-a", "twin-b", "twin-a2"):
        run(f"job run -detach {job_file(tmp_path, name, Datacenters=['moon'])}", NOMAD_NAMESPACE="team")

    assert re.search(
        r"more than one job:\n.*\n.*twin-a .*\n.*twin-a2", run("job status -namespace=team tw", 1)
    )
    assert run("job inspect -json twin-a", CORRAL_NAMESPACE="team", NOMAD_NAMESPACE="x")["ID"] == "twin-a"
    assert 'no job in namespace "default"' in run("job status twin-b", 1)
    assert "corral job explain --namespace team twin-b" in run("job status -namespace '*' twin-b")
    assert "is empty" in run("job stop ''", 1)
    assert "409" in run("namespace delete team", 1)
    run("namespace apply -meta a=b team")
    assert re.search("team +the team +a=b", run("namespace list"))


def test_nothing_is_changed_by_the_start_of_its_name(run, tmp_path):
    run(f"job run -detach {job_file(tmp_path, 'shop-prod', Datacenters=['moon'])}")
    [node] = run("node status -json")
    of_jobs = (
        "stop %",
        "start %",
        "scale % 0",
        "revert % 0",
        "eval %",
        "promote %",
        "dispatch %",
        "periodic force %",
    )
    of_nodes = "drain -enable -force %", "eligibility -disable %", "meta apply -node-id % a=b"

    for line in of_jobs:
        assert 'only the start of "shop-prod"' in run(f"job {line.replace('%', 'shop')}", 1)
    for line in of_nodes:
        for start in (node["Name"][:-1], node["ID"][:7]):
            assert "only the start of" in run(f"node {line.replace('%', start)}", 1)

    assert run("job inspect -json shop")["Version"] == 0
    run(f"node eligibility -enable {node['ID'][:8]}")
    run("job stop -purge -yes shop")


def test_a_job_does_not_go_to_another_namespace_than_the_flag_names(run, tmp_path):
    file = job_file(tmp_path, "homed", Namespace="default")

    for verb, code in (("run", 1), ("validate", 1), ("plan", 255)):
        assert 'and --namespace says "staging"' in run(f"job {verb} -namespace staging {file}", code)
    assert "--namespace" not in run(f"job plan {file}", 1, CORRAL_NAMESPACE="staging")
    assert "no job" in run("job status homed", 1)


@pytest.fixture(scope="module")
def three_jobs(env, tmp_path_factory):
    """In a namespace of their own, and at rest."""
    api = Client(env["CORRAL_ADDR"].split(",")[1], token=env["CORRAL_TOKEN"], namespace="paged")
    api.request("PUT", "/v1/namespace/paged", {"Name": "paged"})
    for name in "abc":
        job = json.loads(service(tmp_path_factory.mktemp("job"), name).read_text())
        api.evaluations.wait(api.jobs.run(job)["EvalID"])
    for name in "abc":
        api.jobs.stop(name)
    until(lambda: all(each["ClientStatus"] == "complete" for each in api.allocations.list()))
    until(lambda: not api.evaluations.list(status="pending"))


@pytest.mark.parametrize("listing", ["alloc status", "eval list", "eval list -job a", "deployment list"])
def test_a_listing_fetches_one_page_and_leads_to_the_next(run, three_jobs, monkeypatch, listing):
    def ids(output):
        return re.findall(r"^([0-9a-f]{8})\b", output, re.MULTILINE)

    monkeypatch.setenv("CORRAL_NAMESPACE", "paged")
    monkeypatch.setattr("corral.cli.commands.paging.PER_PAGE", 1)
    every = [each["ID"][:8] for each in run(f"{listing} -json")]

    pages = [run(listing)]
    while more := re.search(r"add (--page-token \S+)", pages[-1]):
        pages.append(run(f"{listing} {more[1]}"))

    assert len(every) > 1
    assert sorted(map(ids, pages)) == sorted([each] for each in every)
    assert ids(run(f"{listing} -verbose")) == ids(run(f"{listing} -per-page 0")) == every
    assert ids(run(f"{listing} -per-page=2")) == ids(pages[0] + pages[1])


def test_a_page_of_json_is_a_list_and_its_token_goes_to_stderr(run, three_jobs):
    listing = "alloc status -namespace paged -json -per-page 2"

    first = CliRunner().invoke(main, listing.split())
    rest = run(f"{listing} -page-token {first.stderr.split()[-1]}")

    assert [[each["JobID"] for each in page] for page in (json.loads(first.stdout), rest)] == [
        ["c", "b"],
        ["a"],
    ]


def test_variables(run):
    run("var put app/db user=app password=-", stdin="hunter2")

    assert run("var get -item password app/db") == "hunter2"
    assert "--force" in run("var put app/db user=other", 1)
    assert "hunter2" not in run("var put -check-index 1 app/db user=other", 1) + run("var list app")
    assert run("var put -json -force app/db user=other")["Items"] == {"user": "other"}
    assert re.search("user +other", run("var get app/db"))
    run("var purge app/db")
    assert "not found" in run("var get app/db", 1)


def test_a_lesser_token(run, tmp_path):
    run("acl policy apply reader -", stdin='namespace "default" { policy = "read" }')
    token = run("acl token create -json -name=r -policy=reader -ttl=1h")
    holder = {"CORRAL_TOKEN": token["SecretID"]}

    run("job status", **holder)
    assert "CORRAL_TOKEN must hold" in run("node status", 1, **holder)
    assert "CORRAL_TOKEN must hold" in run(f"job run {job_file(tmp_path, 'denied')}", 1, **holder)
    assert "reader" in run("acl policy list") and 'policy = "read"' in run("acl policy info reader")
    assert token["SecretID"] not in run("acl token list") + run(f"acl token info {token['AccessorID'][:8]}")
    run(f"acl token delete {token['AccessorID'][:8]}")
    run("acl policy delete reader")
    with pytest.raises(ApiError) as refusal:
        Client(token=token["SecretID"]).jobs.list()
    assert refusal.value.status == 403


def test_logging_in_for_a_role_and_opening_the_page(run):
    issuer, nobody = Issuer(), {"CORRAL_TOKEN": ""}
    run("acl policy apply nodes -", stdin='node { policy = "read" }')
    run("acl role apply ops --policy nodes")
    run("acl role apply ops --policy nodes --description changed")
    run("acl auth-method apply -", stdin=json.dumps(issuer.method() | {"Default": True}))
    run("acl auth-method apply -", stdin=run("acl auth-method info ci"))
    rule = run("acl binding-rule create -json ci role ops")["ID"]
    assert run("acl role list").split()[3:] == ["ops", "nodes", "changed"]
    assert "JWT" in run("acl auth-method list", **nobody)
    assert rule in run("acl binding-rule list") and "ops" in run(f"acl binding-rule info {rule}")
    assert "ops" in run("acl token create --role ops")

    secret = run("login --jwt - -q", stdin=issuer.sign() + "\n", **nobody).strip()

    run("node status", CORRAL_TOKEN=secret)
    address, _, once = (
        run("ui --authenticate --no-browser", CORRAL_TOKEN=secret).strip().partition("/ui/?ott=")
    )
    exchanged = Client(address).request("POST", "/v1/acl/token/onetime/exchange", {"OneTimeSecretID": once})
    assert exchanged["Token"]["SecretID"] == secret
    for each in (
        f"binding-rule delete {rule}",
        "auth-method delete ci",
        "role delete ops",
        "policy delete nodes",
    ):
        run(f"acl {each}")
    run("node status", 1, CORRAL_TOKEN=secret)


def test_looking_after_nodes_and_the_scheduler(run):
    run("node meta apply -node-id node-0 rack=r1 row=2")
    run("node meta apply -node-id node-0 -unset row")
    assert run("node meta read -node-id node-0").split() == ["rack", "r1"]
    assert "--enable or --disable" in run("node drain node-0", 2)
    assert "The drain is complete" in run("node drain -enable -force node-0")
    run("node drain -disable -keep-ineligible node-0")
    assert "ineligible" in run("node status")
    run("node eligibility -enable node-0")

    run("operator scheduler set-config -preempt-system-scheduler=false -scheduler-algorithm=spread")
    run("operator scheduler set-config -preempt-batch-scheduler=true")
    config = run("operator scheduler get-config -json")["SchedulerConfig"]
    enabled = [name for name, value in config["PreemptionConfig"].items() if value]
    assert (config["SchedulerAlgorithm"], enabled) == ("spread", ["BatchSchedulerEnabled"])
    run("system gc")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("job plan missing.hcl", 255),
        ("job init no/such/folder", 1),
        ("job status \udcff", 1),
        ("job status -address=ftp://x", 2),
        ("job scale web many", 2),
        ("job run -detach=perhaps x", 2),
        ("alloc status zz", 1),
        ("alloc status -per-page 5 zz", 2),
        ("eval list -per-page=-1", 2),
        ("eval list -page-token nonsense", 1),
        ("var put a novalue", 2),
        ("var put a b=@missing", 1),
        ("var put a b=\udcff", 1),
        ("node drain -enable -deadline soon node-0", 2),
        ("node pool info '?'", 1),
    ],
)
def test_a_mistake_gets_a_message(run, line, code):
    assert "Error: " in run(line, code)


def test_a_shell_completes_commands_and_ids(run):
    def complete(words):
        shell = {"_MAIN_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return re.findall(r"plain,(.*)", run("", **shell))

    assert complete("corral job sta") == ["start", "status"]
    assert complete("corral node drain -enable nod") == ["node-0"]
    assert "_CORRAL_COMPLETE" in run("completion zsh")


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 1), (KeyboardInterrupt(), 130)])
def test_job_stop_asks_about_the_start_of_an_id(run, tmp_path, monkeypatch, answer, code):
    run(f"job run -detach {job_file(tmp_path, 'asked-about', Datacenters=['moon'])}")
    monkeypatch.setattr("corral.cli.commands.ids.is_terminal", lambda: True)
    monkeypatch.setattr("corral.cli.commands.ids.sys", Mock())
    monkeypatch.setattr("click.termui.visible_prompt_func", Mock(side_effect=[answer]))

    with pytest.raises(SystemExit) as ended:
        main(["job", "stop", "asked"])

    assert ended.value.code == code
    assert run("job inspect -json asked-about")["Stop"] is (code == 0)
    run("job stop -purge asked-about")


def test_an_update_whose_second_step_finds_no_room_exits_2(run, tmp_path):
    def version(memory_mb):
        task = {"Resources": {"CPU": 10, "MemoryMB": memory_mb}}
        file = job_file(tmp_path, "growing", FOREVER, "service", task, Update=QUICK | {"MaxParallel": 1})
        job = json.loads(file.read_text())
        job["TaskGroups"][0]["Count"] = 2
        file.write_text(json.dumps(job))
        return file

    run(f"job run {version(16)}")

    output = run(f"job run {version(20_000)}", 2)  # the node has 32 GB

    assert re.search(r"is placed.*waits for 1 of 2.*room on 0 of 1 node\n", output, re.DOTALL)
    run("job stop -purge growing")


def test_a_job_that_its_namespace_has_come_to_forbid_needs_a_new_version(run, env, tmp_path):
    run("namespace apply strict")
    run(f"job run -detach {job_file(tmp_path, 'once', Namespace='strict')}")
    assert "Needs a new version" not in run("job status -namespace strict once")

    Client().request("PUT", "/v1/namespace/strict", {"Capabilities": {"DisabledTaskDrivers": ["raw_exec"]}})
    run("namespace apply -description kept strict")

    shown = run("job status -namespace strict once")
    assert "Needs a new version" in shown and '"raw_exec" is not allowed' in shown
    assert "DisabledTaskDrivers" in run("namespace status strict")
    assert "a is given twice" in run("job parse --var a=1 --var a=2 -", 2, stdin="")
    run("job stop -purge -namespace strict once")


def test_a_value_from_a_file_is_stored_byte_for_byte(run, tmp_path):
    text = "\ufeffone\r\ntwo\rthree\n"
    (tmp_path / "value").write_bytes(text.encode())
    (tmp_path / "wide").write_bytes(text.encode("utf-16"))

    run("var put exact file=@value piped=-", stdin=text.encode())

    assert run("var get -json exact")["Items"] == {"file": text, "piped": text}
    assert "not UTF-8" in run("var put other k=@wide", 1)
    assert "only one value" in run("var put other a=- b=-", 2, stdin="once")


def test_an_empty_file_is_no_policy_and_no_secret(run):
    assert "it has no rules" in run("acl policy apply nothing -", 1, stdin="")
    assert "it is empty" in run("acl bootstrap -", 1, stdin="")


def test_a_job_is_not_blamed_for_a_purged_one_of_its_name(run, tmp_path):
    def submit(script, delay_ns=10**12):
        task = shell("t", script)
        group = {"Name": "g", "Tasks": [task], "ReschedulePolicy": {"Attempts": 1, "Delay": delay_ns}}
        (tmp_path / "job.json").write_text(
            json.dumps({"ID": "again", "Type": "batch", "TaskGroups": [group]})
        )
        run("job run -detach job.json")

    submit("exit 1")
    until(lambda: "The next attempt is due" in run("job status again"))
    run("job stop -purge -yes -detach again")
    submit("exec sleep 600")
    until(
        lambda: [each["ClientStatus"] for each in run("job status -json again")["Allocations"]] == ["running"]
    )

    assert "Needs attention" not in run("job status again")

    run("job stop -purge -yes -detach again")
    submit("exit 1", delay_ns=9500 * 10**9)
    until(lambda: "The next attempt is due in 2h" in run("job status again"))
    [failed] = run("job status -json again")["Allocations"]
    assert "The next attempt is due in 2h" in run(f"alloc status {failed['ID']}")
    run("job stop -purge -yes again")


def test_a_namespace_is_given_its_share_and_time_limits_flag_by_flag(run):
    assert "cannot all be met" in run("namespace apply --weight 2 --guarantee gpus=64 --max-time 2h lab")
    run("namespace apply --limit gpus=80,memory=4096 --guarantee none --default-time 0:30:00 lab")

    shown = " ".join(run("namespace status lab").split())
    assert "Weight 2 Limit GPUs=80, MemoryMB=4096 Default time 30m Max time 2h" in shown
    assert "is not one of cpu" in run("namespace apply --limit gpu=1 lab", 2)
    assert "more than 0" in run("namespace apply --weight 0 lab", 2)
    assert "not both" in run("usage --csv --json", 2)
    run("namespace delete lab")


def test_a_batch_job_that_queues_or_is_held_is_no_error(run, tmp_path):
    def write(name, memory_mb, more=""):
        task = 'driver = "raw_exec"\nconfig {\ncommand = "sleep"\nargs = ["600"]\n}'
        task += f"\nresources {{ memory = {memory_mb} }}"
        (tmp_path / name).write_text(f'job "{name}" {{\ntype = "batch"\n{more}\ntask "t" {{\n{task}\n}}\n}}')
        return f"job run {name}"

    [node] = run("node status -json")
    most_mb = run(f"node status -json {node['ID']}")["NodeResources"]["Memory"]["MemoryMB"] * 2 // 3
    run(write("first", most_mb))
    assert "is queued" in run(write("second", most_mb))
    assert "is queued" not in run(write("huge", 2 * most_mb), 2)
    waits = 'It waits for job "second" to end, and for job "first" to succeed'
    assert waits in run(write("third", 10, 'after "second" { outcome = "any" }\nafter "first" {}'))
    assert waits in run("job status third") and waits in run("job explain third")

    for name in ("second", "huge", "first"):
        run(f"job stop {name}")
    assert "but that job was stopped" in run("job run third", 1)


@pytest.mark.parametrize("gang", [False, True])
def test_a_batch_job_that_waits_for_its_namespaces_limit_is_no_error(run, tmp_path, gang):
    def submit(name, memory_mb, code=0):
        task = {"Resources": {"MemoryMB": memory_mb}}
        return run(
            f"job run {job_file(tmp_path, name, 'sleep 600', task=task, Gang=gang, Namespace=team)}", code
        )

    run(f"namespace apply --limit memory=100 {(team := f'limited-{gang:d}')}")

    assert "is placed" in submit("first", 80)
    assert "is queued" in submit("second", 80)
    assert "more than the whole limit" in submit("too-large", 120, 2)
    for name in ("too-large", "second", "first"):
        run(f"job stop --namespace {team} {name}")
