"""A mock of an OpenAI-compatible server around a tiny model. It opens no socket."""

import json
import threading
from dataclasses import dataclass, field

import httpx
import torch

import reticent
from reticent.lm.model import LanguageModel


@dataclass
class MockServer:
    """By default it behaves as vLLM does. `faults` are replies that go out before any other."""

    model: LanguageModel
    adds_start: bool = False
    echoes: bool = True
    most_top: int = 20  # with 0, it ignores `logprobs`
    strict: bool = False  # it refuses parameters that OpenAI's API lacks
    spoil: object = None  # changes the `logprobs` of an echo, in place
    faults: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    lock: object = field(default_factory=threading.Lock)

    def endpoint(self, url="http://127.0.0.1:8000/v1", **options):
        return reticent.Endpoint(url, transport=httpx.MockTransport(self), **options)

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests if request.content]

    def __call__(self, request):
        with self.lock:
            self.requests.append(request)
            if self.faults and (fault := self.faults.pop(0)) is not None:
                if isinstance(fault, Exception):
                    raise fault
                return fault
            if request.url.path == "/v1/models":
                return httpx.Response(200, json={"data": [{"id": "tiny"}]})
            body = json.loads(request.content)
            if (self.strict and "top_k" in body) or 0 < self.most_top < body.get("logprobs", 0):
                return httpx.Response(400, json={"error": body})
            return httpx.Response(200, json=self.complete(body))

    def complete(self, body):
        tokenizer = self.model.tokenizer
        prompt = [tokenizer.bos_token_id] * self.adds_start + tokenizer.encode(body["prompt"])
        ids, generator = list(prompt), torch.Generator().manual_seed(body.get("seed", 0))
        for _ in range(body["max_tokens"]):
            inputs = torch.tensor([ids], device=self.model.device)
            rows = self.model.network(inputs).logits[0].log_softmax(1).cpu()
            drawn = torch.multinomial(rows[-1].exp(), 1, generator=generator)
            ids.append(int(drawn if body["temperature"] else rows[-1].argmax()))
            if ids[-1] == tokenizer.eos_token_id:
                break
        echo = body.get("echo") and self.echoes
        shown, found = 0 if echo else len(prompt), None
        if body.get("logprobs") and self.most_top:
            texts = tokenizer.batch_decode([[token] for token in ids])
            values, tops = (part.tolist() for part in rows.topk(body["logprobs"]))
            columns = {
                "tokens": texts,
                "token_logprobs": [None, *rows[range(len(rows)), ids[1:]].tolist()],
                "top_logprobs": [None]
                + [  # of two tokens that read alike, the likelier stays
                    dict(
                        zip(
                            tokenizer.batch_decode([[t] for t in top[::-1]]), own[::-1], strict=True
                        )
                    )
                    for top, own in zip(tops, values, strict=True)
                ],
            }
            found = {name: column[shown:] for name, column in columns.items()}
            if echo and self.spoil:
                self.spoil(found)
        text = tokenizer.decode(ids[shown:], skip_special_tokens=True)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids) - len(prompt)}
        return {"choices": [{"text": text, "logprobs": found}], "usage": usage}
