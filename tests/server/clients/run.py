"""Runs one client at its defaults against a server: `run.py NAME URL`. It prints what happened, as JSON."""

import json
import os
import sys

import pydantic

URL = sys.argv[2]
MODEL, KEY = "granite", "secret"
QUESTION = "What is the weather in Paris?"
FACT = "Extract the person: Ada is 36 years old."
DESCRIPTION = "Get the current weather in a city."
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CHAT_TOOL = {
    "type": "function",
    "function": {"name": "get_weather", "description": DESCRIPTION, "parameters": PARAMETERS},
}
MESSAGES_TOOL = {"name": "get_weather", "description": DESCRIPTION, "input_schema": PARAMETERS}

cities = []


class Person(pydantic.BaseModel):
    name: str
    age: int


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    cities.append(city)
    return "Sunny, 23 degrees."


def chat_round_trip(create):
    messages = [{"role": "user", "content": QUESTION}]
    reply = create(messages=messages, tools=[CHAT_TOOL]).choices[0].message
    messages.append(reply)
    for call in reply.tool_calls or ():
        result = get_weather(json.loads(call.function.arguments)["city"])
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return {"answer": create(messages=messages, tools=[CHAT_TOOL]).choices[0].message.content}


def openai_client():
    import openai

    return openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)


def anthropic_client():
    import anthropic

    return anthropic.Anthropic(base_url=URL, api_key=KEY)


def openai_chat():
    completions = openai_client().chat.completions
    parsed = completions.parse(model=MODEL, messages=[{"role": "user", "content": FACT}], response_format=Person)
    trip = chat_round_trip(lambda **request: completions.create(model=MODEL, **request))
    return trip | {"person": parsed.choices[0].message.parsed}


def openai_responses():
    responses, tools = openai_client().responses, [{"type": "function", **CHAT_TOOL["function"]}]
    items = [{"role": "user", "content": QUESTION}]
    output = responses.create(model=MODEL, input=items, tools=tools).output
    items += output
    for call in (item for item in output if item.type == "function_call"):
        result = get_weather(json.loads(call.arguments)["city"])
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    with responses.stream(model=MODEL, input=items, tools=tools) as stream:
        answer = stream.get_final_response().output_text
    return {"answer": answer, "person": responses.parse(model=MODEL, input=FACT, text_format=Person).output_parsed}


def anthropic_messages():
    messages, turns = anthropic_client().messages, [{"role": "user", "content": QUESTION}]
    with messages.stream(model=MODEL, max_tokens=200, messages=turns, tools=[MESSAGES_TOOL]) as stream:
        content = stream.get_final_message().content
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": get_weather(block.input["city"])}
        for block in content
        if block.type == "tool_use"
    ]
    turns += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    reply = messages.create(model=MODEL, max_tokens=200, messages=turns, tools=[MESSAGES_TOOL])
    parsed = messages.parse(
        model=MODEL, max_tokens=200, messages=[{"role": "user", "content": FACT}], output_format=Person
    )
    answer = "".join(block.text for block in reply.content if block.type == "text")
    return {"answer": answer, "person": parsed.parsed_output}


def anthropic_shapes():
    """For a scripted model: a reply, whole and streamed, as the client's own types validate it."""
    from anthropic.types import Message, ModelInfo, RawMessageStreamEvent

    client, request = anthropic_client(), json.loads(sys.argv[3])
    ModelInfo.model_validate(client.models.list().data[0].to_dict())
    for event in client.messages.create(**request, stream=True):
        pydantic.TypeAdapter(RawMessageStreamEvent).validate_python(event.to_dict())
    with client.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    return [Message.model_validate(client.messages.create(**request).to_dict()), streamed]


def instructor():
    import instructor

    client = instructor.from_openai(openai_client())
    return {
        "person": client.create(model=MODEL, response_model=Person, messages=[{"role": "user", "content": FACT}])
    }


def pydantic_ai():
    from pydantic_ai import Agent

    os.environ.update(OPENAI_BASE_URL=f"{URL}/v1", OPENAI_API_KEY=KEY)
    answer = Agent(f"openai-chat:{MODEL}", tools=[get_weather]).run_sync(QUESTION).output
    return {"answer": answer, "person": Agent(f"openai:{MODEL}", output_type=Person).run_sync(FACT).output}


def langchain():
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model, weather = ChatOpenAI(model=MODEL, base_url=f"{URL}/v1", api_key=KEY), tool(get_weather)
    bound, messages = model.bind_tools([weather]), [HumanMessage(QUESTION)]
    reply = bound.invoke(messages)
    messages += [reply, *map(weather.invoke, reply.tool_calls)]
    answer = "".join(chunk.text for chunk in bound.stream(messages))
    return {"answer": answer, "person": model.with_structured_output(Person).invoke(FACT)}


def litellm():
    import litellm

    litellm.telemetry, litellm.suppress_debug_info = False, True
    routes = {"openai": f"{URL}/v1", "hosted_vllm": f"{URL}/v1", "anthropic": URL}
    overflows = []
    for provider, base in routes.items():
        try:
            long = [{"role": "user", "content": "word " * 5000}]
            litellm.completion(model=f"{provider}/{MODEL}", api_base=base, api_key=KEY, messages=long)
        except litellm.ContextWindowExceededError:
            overflows.append(provider)
    assert overflows == list(routes)
    target = {"model": f"openai/{MODEL}", "api_base": routes["openai"], "api_key": KEY}
    return chat_round_trip(lambda **request: litellm.completion(**target, **request))


def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise PermissionError(f"the clients may not reach {host}")


if __name__ == "__main__":
    sys.addaudithook(only_loopback)
    outcome = globals()[sys.argv[1]]()
    print(pydantic.TypeAdapter(object).dump_json({"outcome": outcome, "cities": cities}).decode())
