"""Templates that read a real Consul, or corral's catalogue in its place."""

import signal
from urllib.parse import quote

import pytest

from corral.client.task.templates import consul as source
from support.agent_bench import forever, last_event, shell
from support.processes import eventually
from support.real_consul import needs_consul

KEYS = {
    "app/name": "shop",
    "app/empty": "",
    "app/db/host": "h",
    "app/db/port": "5",
    "app/dir/": "",
    "app/a b?c#d": "odd",
    "apple": "x",
    "top": "t",
}
INSTANCES = [
    ("n2", "w1", "passing", ["b", "a"], {"v": "1"}, ""),
    ("n1", "w3", "passing", ["a", "v1.2"], {"v": "2"}, "127.0.2.1"),
    ("n1", "w2", "warning", [], {}, ""),
    ("n1", "w0", "critical", ["b"], {}, ""),
]
# What Nomad 1.11.3 renders from the same Consul, but that it writes an empty map as null.
AS_IN_NOMAD = [
    ('{{ key "app/name" }} {{ key "/app/name@dc1" }} [{{ key "app/empty" }}] {{ key "" }}', "shop shop [] "),
    (
        '{{ keyOrDefault "no" "d" }} {{ keyOrDefault "app/empty" "d" }} {{ keyExists "no" }} {{ '
        'keyExists "app/empty" }}',
        "d d false true",
    ),
    (
        '{{ range ls "app" }}{{ .Key }}={{ .Value }}@{{ .Path }} {{ end }}',
        "a b?c#d=odd@app/a b?c#d empty=@app/empty name=shop@app/name le=x@apple ",
    ),
    (
        '{{ range ls "/app/" }}{{ .Key }} {{ end }}|{{ range ls "" }}{{ .Key }} {{ end }}|{{ range '
        'ls "/" }}{{ .Key }} {{ end }}|{{ ls "no" }}',
        "a b?c#d empty name ||apple top |[]",
    ),
    (
        '{{ range tree "app" }}{{ .Key }}={{ .Value }} {{ end }}',
        "a b?c#d=odd db/host=h db/port=5 empty= name=shop le=x ",
    ),
    (
        '{{ range safeTree "app/" }}{{ .Key }} {{ end }}|{{ range safeLs "app/db" }}{{ .Key }} {{ end }}',
        "a b?c#d db/host db/port empty name |host port ",
    ),
    (
        '{{ tree "app/" | explode | toJSON }}',
        '{"a b?c#d":"odd","db":{"host":"h","port":"5"},"empty":"","name":"shop"}',
    ),
    (
        '{{ range $k, $v := tree "app/" | byKey }}{{ $k }}:{{ range $v }}{{ .Key }},{{ end }} {{ end }}',
        "db:host,port, ",
    ),
    (
        '{{ range service "web" }}{{ .ID }} {{ .Node }} {{ .Address }}:{{ .Port }} {{ .Tags }} {{ '
        ".Status }} {{ .ServiceMeta }} {{ .NodeMeta.rack }};{{ end }}",
        "w3 n1 127.0.2.1:80 [a v1.2] passing map[v:2] n1;w1 n2 127.0.1.2:80 [a b] passing map[v:1] n2;",
    ),
    (
        '{{ range service "a.web@dc1" }}{{ .ID }} {{ end }}|{{ range service "v1.2.web" }}{{ .ID }} '
        '{{ end }}|{{ len (service "web~_agent") }}|{{ service "none" }}|{{ service "" }}',
        "w3 w1 |w3 |2|[]|[]",
    ),
    (
        '{{ range $k, $v := service "web|any" | byMeta "v" }}{{ $k }}:{{ range $v }}{{ .ID }},{{ end '
        "}} {{ end }}",
        "1:w1, 2:w3, _no_v_:w0,w2, ",
    ),
    (
        '{{ range $k, $v := service "web|any" | byMeta "v|int,x" }}{{ $k }}:{{ len $v }} {{ end }}',
        "00000__no_x_:2 00001__no_x_:1 00002__no_x_:1 ",
    ),
    ('{{ range $k, $v := service "web" | byTag }}{{ $k }}:{{ len $v }} {{ end }}', "a:2 b:1 v1.2:1 "),
    (
        "{{ services | toJSON }} {{ datacenters }} {{ datacenters true }}",
        '[{"Name":"consul","Tags":[]},{"Name":"web","Tags":["a","b","v1.2"]}] [dc1] [dc1]',
    ),
    (
        '{{ node "n2" | toJSON }}',
        '{"Node":{"ID":"","Node":"n2","Address":"127.0.1.2","Datacenter":"dc1","TaggedAddresses":{},'
        '"Meta":{"rack":"n2"}},"Services":[{"ID":"w1","Service":"web","Tags":["a","b"],'
        '"Meta":{"v":"1"},"Port":80,"Address":"","EnableTagOverride":false}]}',
    ),
    (
        "{{ with node }}{{ .Node.Node }} {{ range .Services }}{{ .Service }} {{ end }}{{ end }}",
        "consul-1 consul ",
    ),
]
MORE = [
    (
        '{{ range service "web|any" }}{{ .ID }}={{ .Status }} {{ end }}',
        "w0=critical w2=warning w3=passing w1=passing ",
    ),
    ('{{ range service "web" "passing,warning" }}{{ .ID }}[{{ .ServiceMeta.v }}]{{ end }}', "w2[]w3[2]w1[1]"),
    (
        "{{ range nodes }}{{ .Node }}@{{ .Address }} {{ end }}",
        "consul-1@127.0.0.1 n1@127.0.1.1 n2@127.0.1.2 ",
    ),
    ('{{ if (node "none").Node }}found{{ end }}', ""),
    ('{{ key "%2e%2e/odd #&=" }}', "text"),
]


def place(bench, text, script="cat local/out"):
    template = {"EmbeddedTmpl": text, "DestPath": "local/out", "ChangeMode": "noop"}
    return bench.servers.place(shell("t", script, Templates=[template]))


async def rendered(bench, text):
    await bench.servers.reaches(alloc := place(bench, text), "complete")
    return bench.output(alloc, "t")


async def holds(bench, alloc, text):
    path = bench.data_dir / "alloc" / alloc / "t/local/out"
    await eventually(lambda: path.exists() and path.read_text() == text, text)


async def waits_for(servers, alloc, why):
    await eventually(lambda: why in str(servers.reports.get(alloc)), why)
    assert servers.reports[alloc]["ClientStatus"] == "pending"


@needs_consul
async def test_the_output_is_nomads(linked, consul):
    for key, value in (KEYS | {"%2e%2e/odd #&=": "text"}).items():
        await consul.call("PUT", f"kv/{quote(key)}", value)
    for node, name, status, tags, meta, address in INSTANCES:
        service = {"ID": name, "Service": "web", "Tags": tags, "Meta": meta, "Port": 80, "Address": address}
        check = {"CheckID": name, "Name": "c", "Status": status, "ServiceID": name}
        where = {"Node": node, "Address": f"127.0.1.{node[-1]}", "NodeMeta": {"rack": node}}
        await consul.call("PUT", "catalog/register", where | {"Service": service, "Check": check})
    texts, expected = zip(*AS_IN_NOMAD, *MORE, strict=True)

    assert (await rendered(linked, "\n".join(texts))).split("\n") == list(expected)


@needs_consul
async def test_queries_beyond_the_limit_are_polled(linked, consul, monkeypatch):
    monkeypatch.setattr(source, "MAX_BLOCKING", 0)
    monkeypatch.setattr(source, "POLL_S", 0.05)
    alloc = place(linked, '{{ key "k" }}', forever())

    for value in ("1", "2"):
        await consul.call("PUT", "kv/k", value)
        await holds(linked, alloc, value)


@needs_consul
async def test_a_running_task_outlasts_consul_and_a_new_one_waits(linked, servers, consul, monkeypatch):
    monkeypatch.setattr(source, "POLL_S", 600)  # so only a blocking query can bring a change
    text = '{{ key "k" }} {{ with nomadVar "v" }}{{ .word }}{{ end }}'
    servers.set_variable("v", word="a")
    old = place(linked, text, forever())
    await waits_for(servers, old, "Missing: Consul")
    for value in ("1", "2"):
        await consul.call("PUT", "kv/k", value)
        await holds(linked, old, f"{value} a")

    failed, cause = set(), source._cause
    monkeypatch.setattr(source, "_cause", lambda query, error: failed.add(query.name) or cause(query, error))
    await consul.stop()
    await waits_for(servers, place(linked, '{{ key "other" }}'), "Consul cannot be reached")
    await eventually(lambda: "k" in failed)  # until then, a new task shares the value that was just read
    new = place(linked, text, forever())
    await waits_for(servers, new, "Consul cannot be reached")
    servers.set_variable("v", word="b")
    await holds(linked, old, "2 b")

    await consul.start()
    await consul.call("PUT", "kv/k", "3")
    for alloc in (old, new):
        await holds(linked, alloc, "3 b")


@needs_consul
async def test_a_slow_consul_is_not_blamed_on_the_servers(linked, servers, consul):
    consul.send(signal.SIGSTOP)
    try:
        await waits_for(servers, place(linked, '{{ key "k" }}'), 'key "k" (no answer has come yet)')
    finally:
        consul.send(signal.SIGCONT)


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ('key "../agent/self"', "no part of a name"),
        ('tree "a//b"', "no part of a name"),
        ('node ".."', "no part of a name"),
        ('key "a?token=b"', "has the form KEY"),
        ('service "a/b"', "has the form TAG.NAME"),
        ('service "a|fine"', "a status is one of"),
        ("explode (loop 1)", "has no field"),
    ],
)
async def test_a_bad_argument_fails_the_task(bench, servers, call, why):
    await servers.reaches(alloc := place(bench, f"{{{{ {call} }}}}"), "failed")

    assert why in last_event(servers.state(alloc, "t"), "Setup Failure")["DisplayMessage"]


async def test_without_consul_the_catalogue_answers_for_services_but_not_for_keys(bench, servers):
    def instance(name, node, **more):
        where = {"NodeID": "id", "NodeName": node, "Address": "127.0.0.2", "Port": 80, "Datacenter": "dc1"}
        return {"ID": name, "ServiceName": "web", **where, **more}

    instances = [
        instance("c", "node-1", Tags=["y", "x"], Meta={"v": "1"}),
        instance("b", "node-0", Datacenter="dc2"),
        instance("a", "node-2", Passing=False),
    ]
    servers.publish("service/web", instances)
    servers.publish("services", [{"Services": [{"ServiceName": "web", "Tags": ["y", "x"]}]}])
    asked = ("web", "web|any", "x.web", "web@dc2", "web~_agent")
    text = "".join(f'{{{{ range service "{each}" }}}}{{{{ .ID }}}}{{{{ end }}}} ' for each in asked)
    text += '{{ range service "x.web" }}{{ .Node }} {{ .Address }}:{{ .Port }} {{ .ServiceMeta }}{{ end }}'

    expected = "bc bca c b cb node-1 127.0.0.2:80 map[v:1] [{web [x y]}]"
    assert await rendered(bench, text + " {{ services }}") == expected
    await waits_for(servers, place(bench, '{{ key "k" }}'), "set its consul_address")
