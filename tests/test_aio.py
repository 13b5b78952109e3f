import asyncio
import inspect

import pytest

import tokentree
from tests.engine.test_callers import OTHER, PROMPT, endless, expected, meet_in_first_pass, slow


def test_it_has_every_method_with_the_same_parameters():
    for name, method in inspect.getmembers(tokentree.Model, inspect.isfunction):
        if not name.startswith("_"):
            own = inspect.signature(getattr(tokentree.AsyncModel, name)).parameters
            positional = [one.name for one in own.values() if one.kind == one.POSITIONAL_OR_KEYWORD]
            assert positional == list(inspect.signature(method).parameters)[: len(positional)], name


def test_results_equal_the_plain_ones():
    toy = endless()

    async def main():
        stream = toy.aio.stream(PROMPT, max_tokens=20)
        text = "".join([chunk.text async for chunk in stream])
        assert text == (await stream.result).text == toy.generate(PROMPT, max_tokens=20).text
        many = [result.tokens async for result in toy.aio.generate_many([PROMPT, OTHER], max_tokens=5)]
        assert many == [expected(toy, PROMPT, 5), expected(toy, OTHER, 5)]
        choices = [
            await toy.aio.choose("a", ["b", "c"]),
            *[one async for one in toy.aio.choose_many(["a"], ["b", "c"])],
        ]
        assert {choice.value for choice in choices} == {toy.choose("a", ["b", "c"]).value}
        assert (await toy.aio.score("a", "b")).logprob == toy.score("a", "b").logprob
        assert await toy.aio.tokenize("ab") == toy.tokenize("ab")
        with pytest.raises(tokentree.InputError, match="max_tokens"):
            await anext(toy.aio.stream(PROMPT, max_token=3))
        await toy.aio.close()

    asyncio.run(main())


def test_concurrent_calls_share_passes():
    toy, prompts = endless(), [[*PROMPT, last] for last in range(2, 10)]
    meet_in_first_pass(toy, len(prompts))

    async def main():
        return await asyncio.gather(*(toy.aio.generate(one, max_tokens=20, lookup=False) for one in prompts))

    assert [result.tokens for result in asyncio.run(main())] == [expected(toy, one, 20) for one in prompts]
    assert len(toy.runtime.passes) <= 22


@pytest.mark.parametrize("how", ["cancel", "close", "drop", "many"])
def test_stopping_takes_the_call_out_of_the_passes(how):
    toy, options = slow(endless()), {"max_tokens": 8000, "lookup": False}

    async def main():
        if how in ("cancel", "many"):
            many = toy.aio.generate_many([PROMPT], **options)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(many) if how == "many" else toy.aio.generate(PROMPT, **options), 0.05)
        else:
            stream = toy.aio.stream(PROMPT, **options)
            await anext(stream)
            if how == "close":
                await stream.aclose()
                with pytest.raises(tokentree.Error, match="closed"):
                    await stream.result
            del stream
        for _ in range(3):
            await asyncio.sleep(0)
        await toy.aio.generate(OTHER, max_tokens=4, lookup=False)

    asyncio.run(main())
    assert [len(tokens) for tokens in toy.runtime.passes[-3:]] == [1, 1, 1]
