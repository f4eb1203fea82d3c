"""Pydantic's models and fields as a tool's arguments and result."""

import datetime
import uuid
from typing import Annotated

import cordon
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PositiveInt, create_model, field_validator


class Line(BaseModel):
    sku: str = Field(alias="SKU")
    parts: list["Line"] = []


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    id: uuid.UUID
    placed: datetime.date
    lines: list[Line]


class Note(BaseModel):
    text: str = ""

    @field_validator("text")
    @classmethod
    def is_polite(cls, text):
        assert "!" not in text, "no shouting"
        return text


Gift = create_model("Gift", line=(create_model("Line", colour=(int, ...)), ...))


def place(order: Order, gift: Gift | None = None) -> Order:
    assert order.placed.year == 2027 and order.lines[0].parts[0].sku == "b" and gift.line.colour == 1
    return order


def annotate(note: Note | None) -> str:
    return type(note).__name__


def page(
    url: HttpUrl,
    number: PositiveInt = 1,
    size: Annotated[int, Field(le=50, description="Rows")] = 5,
    tags: list[str] = Field(default_factory=list),  # noqa: B008
) -> list:
    return [url.host, number, size, tags]


order = {
    "id": str(uuid.UUID(int=1)),
    "placed": "2027-01-02",
    "lines": [{"SKU": "a", "parts": [{"SKU": "b"}]}],
}
with cordon.Sandbox(tools=[place, annotate, page]) as sandbox:
    assert (
        "order: {" in sandbox.describe_tool().description
        or "order: Order" in sandbox.describe_tool().description
    )
    for call, status, text in [
        (f"'place', order={order}, gift={{'line': {{'colour': 1}}}}", "ok", "'placed': '2027-01-02'"),
        (f"'place', order={order | {'lines': [{'SKU': 'a', 'parts': [{}]}]}}", "invalid", "SKU"),
        (f"'place', order={order}, gift={{'line': {{'SKU': 'a'}}}}", "invalid", "gift"),
        ("'annotate', note={'other': 1}", "ok", "Note"),
        ("'annotate', note=None", "ok", "NoneType"),
        ("'annotate', note={'text': 'hi!'}", "error", "no shouting"),
        ("'page', url='https://example.test'", "ok", "['example.test', 1, 5, []]"),
        ("'page', url='https://example.test', number=0", "invalid", "number"),
        ("'page', url='https://example.test', size=51", "invalid", "size"),
        ("'page', url='no url'", "error", "URL"),
    ]:
        result = sandbox.run(f"print(call_tool({call}))")
        assert result.tool_calls[0].status == status and text in result.stdout + result.stderr, result
print("passed")
