import gzip
import json
import threading
import zlib
from types import SimpleNamespace

from aiohttp.test_utils import RawTestServer, TestClient

from corral.web.replies import BYTES_PER_SLICE, list_reply
from support.api import LOOPBACK


async def test_large_slices_of_a_list_are_compressed_off_the_loop(monkeypatch):
    rows, sizes_on_loop = [letter * BYTES_PER_SLICE for letter in "abc"] + ["d"], []

    def noting_packer(*args, make=zlib.compressobj, **options):
        def compress(data):
            if threading.current_thread() is threading.main_thread():
                sizes_on_loop.append(len(data))
            return packer.compress(data)

        packer = make(*args, **options)
        return SimpleNamespace(compress=compress, flush=packer.flush)

    async def handle(request):
        return await list_reply(request, rows, str, {})

    monkeypatch.setattr(zlib, "compressobj", noting_packer)
    async with TestClient(RawTestServer(handle, host=LOOPBACK), auto_decompress=False) as client:
        body = await (await client.get("/", headers={"Accept-Encoding": "gzip"})).read()

    assert json.loads(gzip.decompress(body)) == rows
    assert max(sizes_on_loop) < BYTES_PER_SLICE
