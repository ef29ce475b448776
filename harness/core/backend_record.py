"""What a report says of the backend that it tested."""

from pydantic import BaseModel


class Cpu(BaseModel):
    name: str
    features: list[str]
    marks: list[str] = []  # if it is emulated, the features that set it apart

    def has(self, needs: list[str]) -> bool:
        """Each is a feature, or "no" and one that it must lack."""
        return all((n.removeprefix("no ") in self.features) != n.startswith("no ") for n in needs)


class BackendRecord(BaseModel):
    name: str
    version: str
    provider: str = ""
    wraps: str = ""  # the runtime whose known findings it inherits
    arguments: list[str] = []  # the options that select it
    options: dict[str, str] = {}
    cpu: Cpu | None = None
    versions: dict[str, str] = {}  # of the system, Python and the packages around the runtime
    notes: list[str] = []  # what its user may not expect of how it was set up

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()
