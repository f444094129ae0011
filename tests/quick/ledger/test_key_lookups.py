import asyncio

from toolrelay.history.key_lookups import KeyLookups


class Archive:
    def __init__(self):
        self.queries, self.answer = [], asyncio.Event()

    async def find(self, keys):
        self.queries.append(list(keys))
        await self.answer.wait()
        return {key: (f"run_{key}", "request") for key in keys if key.startswith("known")}


def test_requests_share_queries_of_a_bounded_size_and_each_gets_its_own_answer():
    async def ask():
        archive = Archive()
        archive.answer.set()
        lookups = KeyLookups(archive.find)
        asked = [lookups.first_under([f"new{n}", f"known{n}"][: 1 + n % 2]) for n in range(1000)]
        return await asyncio.gather(*asked), archive.queries

    answers, queries = asyncio.run(ask())
    assert answers == [(f"run_known{n}", "request") if n % 2 else (None, None) for n in range(1000)]
    assert len(queries) == 3


def test_a_request_never_joins_a_query_that_has_begun_nor_cancels_one_that_it_shares():
    async def ask():
        archive = Archive()
        lookups = KeyLookups(archive.find)
        leaving, staying = (asyncio.create_task(lookups.first_under([f"known{n}"])) for n in "12")
        while not archive.queries:
            await asyncio.sleep(0)
        late = asyncio.create_task(lookups.first_under(["known3"]))
        leaving.cancel()
        archive.answer.set()
        return await asyncio.gather(staying, late), archive.queries

    answers, queries = asyncio.run(ask())
    assert answers == [("run_known2", "request"), ("run_known3", "request")]
    assert queries == [["known1", "known2"], ["known3"]]
