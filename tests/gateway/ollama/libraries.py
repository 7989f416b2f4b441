"""Ollama's Python library on a gateway. The arguments are its address and a steering that calls a tool."""

import sys

import ollama

client = ollama.Client(sys.argv[1], trust_env=False)
options = {"stop": [sys.argv[2]], "num_ctx": 8192}


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"Sun in {city}"


assert [model.model for model in client.list().models] == ["a:latest", "b:latest"]
assert "completion" in client.show("a").capabilities
assert [line.status for line in client.pull("a", stream=True)][-1] == "success"

messages = [{"role": "user", "content": "Weather?"}]
reply = client.chat("a:latest", messages, tools=[weather], options=options)
assert reply.message.tool_calls[0].function.arguments == {"city": "Paris"}, reply
messages += [reply.message, {"role": "tool", "content": weather("Paris")}]
chunks = list(client.chat("a", messages, options=options, stream=True, keep_alive="1h"))
assert [chunk.message.content for chunk in chunks] == ["Hi", "", ""], chunks
assert chunks[-1].done
assert client.generate("a", "Hello", options=options).response == "Hi"
assert client.ps().models[0].expires_at is not None
assert client.generate("a", keep_alive=0).done_reason == "unload"

try:
    client.chat("nobody", messages)
    raise AssertionError("an unknown model has answered")
except ollama.ResponseError as error:
    assert error.status_code == 404
    assert error.error.startswith("model 'nobody' not found"), error
