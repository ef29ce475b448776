"""What tells one operator from another."""

from functools import lru_cache
from typing import Self

from onnx import NodeProto

DEFAULT_DOMAIN = "ai.onnx"


class OpId(str):
    """A domain and a name. As text it is the qualified name; in ONNX's domain, the bare one."""

    domain: str
    name: str

    def __new__(cls, domain: str, name: str) -> Self:
        domain = plain_domain(domain)
        op = super().__new__(cls, f"{domain}.{name}" if domain else name)
        op.domain, op.name = domain, name
        return op

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.domain, self.name

    @property
    def domain_name(self) -> str:
        return self.domain or DEFAULT_DOMAIN

    @staticmethod
    def of(node: NodeProto) -> "OpId":
        return _op_id(node.domain, node.op_type)

    @staticmethod
    def parse(qualified: str) -> "OpId":
        domain, _, name = qualified.rpartition(".")
        return _op_id(domain, name)


_op_id = lru_cache(maxsize=4096)(OpId)


def plain_domain(domain: str) -> str:
    """The default domain has two names."""
    return "" if domain == DEFAULT_DOMAIN else domain
